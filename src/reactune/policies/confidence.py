import math


def probability(logprobs, steps):
    return round(math.exp(min(one for _, one in logprobs)), 4)
