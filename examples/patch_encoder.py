"""Another encoder for images: one dense layer shared by all patches, then one over them all.

python train.py --configs cpu --agent examples.patch_encoder:PatchAgent --agent_kwargs '{patch: 4}'
"""

import tensorflow as tf

import dmve


class PatchEncoder:
    def __init__(self, layers, patch, depth=16):
        self.patch, self.size = patch, layers.config.num_units
        patches = (layers.config.image_size // patch) ** 2
        self.embed = layers.dense("encoder/embed", 3 * patch**2, depth, "elu")
        self.mix = layers.dense("encoder/mix", patches * depth, self.size, "elu")

    def __call__(self, inputs):
        patches = tf.nn.space_to_depth(inputs["image"], self.patch)
        embedded = self.embed(tf.reshape(patches, [-1, patches.shape[-1]]))
        return self.mix(tf.reshape(embedded, [patches.shape[0], -1]))


class PatchAgent(dmve.Agent):
    patch = 8  # Pixels a side.

    def networks(self, layers):
        return dmve.Networks(layers, encoder=PatchEncoder(layers, self.patch))
