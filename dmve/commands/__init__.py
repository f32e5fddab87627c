"""One file a command: parse, call, print. Heavy imports wait, so that --help is instant."""
