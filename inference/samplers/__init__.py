"""The general samplers, which see only a log-density."""
