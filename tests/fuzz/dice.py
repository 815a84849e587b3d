"""Random choices, in the shapes that scenarios need."""

import math
import random


class Dice(random.Random):
    def chance(self, probability):
        return self.random() < probability

    def pick(self, *options):
        return self.choice(options)

    def spread(self, low, high):
        """A whole number, with every order of magnitude as likely as any other."""
        return round(math.exp(self.uniform(math.log(low), math.log(max(low, high)))))

    def some(self, probability, **settings):
        """Each of the settings with that chance, so that the rest keep their defaults."""
        return {key: value for key, value in settings.items() if self.chance(probability)}


def time(ps):
    return f"{max(1, int(ps))}ps"


def size(size_bytes):
    return f"{max(1, int(size_bytes))}B"
