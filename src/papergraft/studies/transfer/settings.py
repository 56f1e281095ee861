"""The [transfer] section: the other models, by name."""

from papergraft.config import ModelConfig
from papergraft.plugins import Section

SECTIONS = {"transfer": Section(dict[str, ModelConfig], {}, affects="nothing")}
