"""Methods from other papers, one to a folder. papergraft/plugins.py says how they plug in."""

# In the order of `--help`. A later study's wrapper of the environment goes around an earlier one's.
STUDIES = ("stopping", "transfer", "steering", "horizons", "guidelines", "asking", "desk")
