"""Playing episodes, and storing them under keys that say when they may be used again."""
