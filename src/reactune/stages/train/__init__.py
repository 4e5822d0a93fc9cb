"""From kept episodes to a tuned student."""
