"""An Optuna search that prunes weak runs. Needs `pip install optuna`."""

import sys

import optuna

import dmve


def objective(trial):
    scores = []

    def watch(row):
        if "test/mean_return" in row:
            scores.append(row["test/mean_return"])
            trial.report(scores[-1], row["step"])
            if trial.should_prune():
                raise optuna.TrialPruned

    rate = trial.suggest_float("actor_lr", 1e-4, 3e-3, log=True)
    dmve.train(task="gym_Pendulum-v1", configs=sys.argv[1:] or "cpu", actor_lr=rate, callback=watch)
    return scores[-1]


study = optuna.create_study(direction="maximize", pruner=optuna.pruners.MedianPruner(1))
study.optimize(objective, n_trials=4)
print(study.best_params)
