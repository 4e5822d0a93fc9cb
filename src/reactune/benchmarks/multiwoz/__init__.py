"""MultiWOZ: turns of a dialogue with a tourist desk."""
