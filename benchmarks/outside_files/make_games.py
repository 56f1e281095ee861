"""Builds TextWorld games, in a Python that has it. Arguments: the folder, and how many."""

import sys
from pathlib import Path

import textworld

folder = Path(sys.argv[1])
for seed in range(int(sys.argv[2])):
    if not (objective := folder / f"{seed}.txt").exists():
        options = textworld.GameOptions()
        options.seeds, options.path = seed, str(folder / f"game-{seed}.z8")
        options.nb_rooms, options.nb_objects, options.quest_length = 2, 3, 3
        options.force_recompile = True
        _, game = textworld.make(options)
        objective.write_text(game.objective)
