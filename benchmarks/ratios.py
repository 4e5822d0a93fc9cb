"""How often a ratio is measured, and how it is printed."""

from statistics import median

RUNS = 3


def report(name, ratios):
    if ratios := sorted(ratios):
        print(f"{name}: {median(ratios):.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f}, n={len(ratios)})\n", flush=True)
    else:
        print(f"{name}: its program is not on PATH\n")
