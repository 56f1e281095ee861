"""HERA's co-evolution: a sweep whose evolve split grows, each generation, where the agent fails."""
