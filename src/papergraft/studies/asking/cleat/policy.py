"""The model in torch, with a LoRA adapter: scoring replies, and the clipped policy gradient."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import gguf
import torch
import transformers
from peft import LoraConfig, get_peft_model, get_peft_model_state_dict, set_peft_model_state_dict

from papergraft.errors import InputError
from papergraft.gateway.weights import finish_writing
from papergraft.harness import Json
from papergraft.studies.asking.cleat.estimator import Advantage

RANK, ALPHA = 16, 32
# llama.cpp reorders the rows of the query and key projections, so those are left alone.
PROJECTIONS = ["v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"]
CLIP, KL_WEIGHT, EPOCHS = 0.2, 0.01, 2
FORMAT = 1


class Reply(NamedTuple):
    prompt: list[Json]
    text: str
    ended: bool = True  # Whether the model ended it, and not the limit on tokens.


class Rollout(NamedTuple):
    choice: int  # Its place in the menu.
    replies: list[Reply]
    weight: float
    advantage: Advantage


class Lesson(NamedTuple):
    """One history: a reply for each choice on its menu, and the rollouts from it."""

    menu: list[Reply]
    rollouts: list[Rollout]


class _Tree:
    """Many replies as one row of tokens, in which a shared start is there only once."""

    def __init__(self, tokenizer: Any, replies: Sequence[Reply], device: torch.device) -> None:
        nodes: dict[tuple[int, int], int] = {}  # By parent and token.
        before, wanted, self.lengths = [], [], []
        for reply in replies:
            options = {"add_generation_prompt": True, "return_dict": False}
            prompt = tokenizer.apply_chat_template(reply.prompt, **options)
            said = tokenizer.encode(reply.text, add_special_tokens=False)
            said += [tokenizer.eos_token_id] * reply.ended
            path = [-1]
            for token in [*prompt, *said[:-1]]:
                path.append(nodes.setdefault((path[-1], token), len(nodes)))
            before += path[len(path) - len(said) :]
            wanted += said
            self.lengths.append(len(said))
        sees = torch.eye(len(nodes), dtype=torch.bool)
        for (parent, _), node in nodes.items():
            if parent >= 0:
                sees[node] |= sees[parent]
        self.tokens = torch.tensor([[token for _, token in nodes]], device=device)
        self.layout = {
            "attention_mask": sees[None, None].to(device),
            "position_ids": (sees.sum(1)[None] - 1).to(device),
            "use_cache": False,
        }
        self.read_at, self.rows = torch.tensor(before, device=device).unique(return_inverse=True)
        self.wanted = torch.tensor(wanted, device=device)
        self.frozen_states: torch.Tensor | None = None


class Policy:
    """The model that is trained. To adapt only its last few `layers` is much quicker."""

    def __init__(
        self, weights: Path, layers: int | None, rate: float, seed: int, temperature: float = 1
    ) -> None:
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        torch.manual_seed(seed)
        torch.set_float32_matmul_precision("medium")  # Twice as quick where there is bfloat16.
        self.device = torch.accelerator.current_accelerator(True) or torch.device("cpu")
        base, self._tokenizer = _loaded(weights)
        self._temperature = temperature
        self._base, self._depth = base, base.config.num_hidden_layers
        self._frozen = max(0, self._depth - (layers or self._depth))
        adapted = list(range(self._frozen, self._depth))
        lora = LoraConfig(
            r=RANK, lora_alpha=ALPHA, target_modules=PROJECTIONS, layers_to_transform=adapted
        )
        self._model = get_peft_model(base, lora).to(self.device)
        self._trained = [each for each in self._model.parameters() if each.requires_grad]
        self._optimiser = torch.optim.Adam(self._trained, lr=rate)

    def log_probabilities(self, replies: Sequence[Reply]) -> list[torch.Tensor]:
        """The log-probability of each token of each reply."""
        with torch.no_grad():
            return self._score(_Tree(self._tokenizer, replies, self.device))

    def choose(self, menus: Sequence[Sequence[Reply]]) -> list[list[float]]:
        """The probability of each choice on each menu."""
        scores = iter(self.log_probabilities([reply for menu in menus for reply in menu]))
        return [_choices([next(scores) for _ in menu]).exp().tolist() for menu in menus]

    def update(self, groups: Sequence[Sequence[Lesson]]) -> None:
        """Take one step of the optimiser for each group of lessons, in each epoch."""
        prepared = []
        for lessons in groups:
            if replies := [reply for lesson in lessons for reply in _replies(lesson)]:
                tree = _Tree(self._tokenizer, replies, self.device)
                with torch.no_grad():
                    old = _decisions(lessons, self._score(tree))
                    with self._model.disable_adapter():
                        reference = _decisions(lessons, self._score(tree))
                prepared.append((lessons, tree, old, reference))
        for lessons, tree, old, reference in prepared * EPOCHS:
            rollouts = [rollout for lesson in lessons for rollout in lesson.rollouts]
            now = _decisions(lessons, self._score(tree))
            losses = list(map(clipped_loss, rollouts, now, old, reference))
            self._optimiser.zero_grad()
            (torch.stack(losses).sum() / len(lessons)).backward()
            torch.nn.utils.clip_grad_norm_(self._trained, 1)
            self._optimiser.step()

    def export(self, file: Path) -> None:
        """Write the adapter as GGUF, for the local server."""
        writer = gguf.GGUFWriter(file, "llama")
        writer.add_type(gguf.GGUFType.ADAPTER)
        writer.add_string(gguf.Keys.Adapter.TYPE, "lora")
        writer.add_float32(gguf.Keys.Adapter.LORA_ALPHA, ALPHA)
        names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, self._depth)
        for name, matrix in get_peft_model_state_dict(self._model).items():
            # Such as base_model.model.model.layers.3.mlp.up_proj.lora_A.weight.
            module, half, _ = name.removeprefix("base_model.model.").rsplit(".", 2)
            renamed = f"{names.get_name(module)}.weight.{half.lower()}"
            writer.add_tensor(renamed, matrix.cpu().numpy())
        finish_writing(writer)

    def save(self, file: Path, progress: Json) -> None:
        adapter, optimiser = get_peft_model_state_dict(self._model), self._optimiser.state_dict()
        saved = {"format": FORMAT, "adapter": adapter, "optimiser": optimiser, "progress": progress}
        torch.save(saved, partial := file.with_suffix(".partial"))
        partial.replace(file)

    def load(self, file: Path) -> Json:
        """Restore a checkpoint, and return the progress that was saved with it."""
        saved = torch.load(file, map_location=self.device, weights_only=True)
        if saved["format"] > FORMAT:
            raise InputError(f"{file} has format {saved['format']}. Upgrade Papergraft to read it.")
        set_peft_model_state_dict(self._model, saved["adapter"])
        self._optimiser.load_state_dict(saved["optimiser"])
        return dict(saved["progress"])

    def _score(self, tree: _Tree) -> list[torch.Tensor]:
        if tree.frozen_states is None:
            with self._only(slice(self._frozen), torch.nn.Identity()) as frozen, torch.no_grad():
                tree.frozen_states = frozen(tree.tokens, **tree.layout).last_hidden_state
        with self._only(slice(self._frozen, None), self._base.model.norm) as adapted:
            states = adapted(inputs_embeds=tree.frozen_states, **tree.layout).last_hidden_state
        logits = self._base.lm_head(states[0, tree.read_at])
        scores = (logits / self._temperature).log_softmax(-1)
        return list(scores[tree.rows, tree.wanted].split(tree.lengths))

    @contextmanager
    def _only(self, layers: slice, norm: torch.nn.Module) -> Iterator[Any]:
        """The decoder with some of its layers, so that the frozen ones run once for each tree."""
        decoder = self._base.model
        whole = decoder.layers, decoder.norm
        decoder.layers, decoder.norm = decoder.layers[layers], norm
        try:
            yield decoder
        finally:
            decoder.layers, decoder.norm = whole


def _loaded(weights: Path) -> tuple[Any, Any]:
    if not (weights / "config.json").is_file():
        raise InputError(f"{weights} has no config.json. Name the model's Hugging Face folder.")
    try:
        if (kind := transformers.AutoConfig.from_pretrained(weights).model_type) != "llama":
            raise InputError(f"{weights} holds a {kind} model. Use one of the Llama architecture.")
        options = {"dtype": torch.float32, "use_safetensors": True}
        model = transformers.AutoModelForCausalLM.from_pretrained(weights, **options)
        return model, transformers.AutoTokenizer.from_pretrained(weights)
    except (OSError, ValueError) as error:
        raise InputError(
            f"The model in {weights} cannot be read: {error}\nDownload it again, as safetensors."
        ) from None


def _replies(lesson: Lesson) -> list[Reply]:
    return [*lesson.menu, *(reply for rollout in lesson.rollouts for reply in rollout.replies)]


def _choices(scores: Sequence[torch.Tensor]) -> torch.Tensor:
    return torch.stack([each.mean() for each in scores]).log_softmax(0)


def _decisions(lessons: Sequence[Lesson], scores: list[torch.Tensor]) -> list[torch.Tensor]:
    """For each rollout, the log-probabilities of its choice from the menu and of its tokens."""
    left, found = iter(scores), []
    for lesson in lessons:
        # With no menu, passing is certain.
        menu = _choices([next(left) for _ in lesson.menu] or [scores[0].new_zeros(1)])
        for rollout in lesson.rollouts:
            found.append(
                torch.cat([menu[[rollout.choice]], *(next(left) for _ in rollout.replies)])
            )
    return found


def clipped_loss(
    rollout: Rollout, now: torch.Tensor, old: torch.Tensor, reference: torch.Tensor
) -> torch.Tensor:
    """A rollout's loss. It is a sum, as a mean would favour long failures and short successes."""
    ratio, drift = (now - old).exp(), reference - now
    clipped = ratio.clamp(1 - CLIP, 1 + CLIP)
    advantage = torch.full_like(now, rollout.advantage.of_replies)
    advantage[0] = rollout.advantage.of_choice
    gain = torch.minimum(ratio * advantage, clipped * advantage)
    return (rollout.weight * KL_WEIGHT * (drift.exp() - 1 - drift) - gain).sum()
