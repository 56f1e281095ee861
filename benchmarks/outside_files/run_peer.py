"""Runs GEPA or DSPy, in a Python of its own. The job is on standard input, as JSON.

It writes each confirm task's reward to the job's `output`.
"""

import json
import sys
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

SEED_PROMPT = "Call the tool that does what the user asks, if one does."
DSPY_FORMAT = 'Write each call on a line of its own, as name(argument="value"), or write none.'
NEIGHBOURS, MINIBATCH = 8, 24

job = json.load(sys.stdin)


def post(url, **body):
    with urllib.request.urlopen(f"{url}/chat/completions", json.dumps(body).encode()) as reply:
        return json.load(reply)["choices"][0]["message"]["content"]


def ask_host(service, **given):
    return json.loads(post(job["host"], messages=[], service=service, given=given))


def with_gepa():
    """It writes a system prompt, for an agent with native tool calls."""
    import gepa

    class Adapter:
        propose_new_texts = None

        def evaluate(self, batch, candidate, capture_traces=False):
            played = ask_host("play", prompt=candidate["prompt"], tasks=[t["id"] for t in batch])
            scores, told = map(list, zip(*played, strict=True))
            return gepa.EvaluationBatch(told, scores, told if capture_traces else None)

        def make_reflective_dataset(self, candidate, batch, components):
            pairs = zip(batch.trajectories, batch.scores, strict=True)
            return {
                "prompt": [
                    {"Episode": t, "Feedback": "Right." if s else "Wrong."} for t, s in pairs
                ]
            }

    exchanged = []

    def reflect(text):
        reply = post(job["capable"], messages=[{"role": "user", "content": text}])
        exchanged.append(len(text) + len(reply))
        return reply

    found = gepa.optimize(
        seed_candidate={"prompt": job["system"] or SEED_PROMPT},
        trainset=job["evolve"],
        valset=job["search"],
        adapter=Adapter(),
        reflection_lm=reflect,
        reflection_minibatch_size=MINIBATCH,
        max_metric_calls=job["episodes"],
        stop_callbacks=[lambda _: sum(exchanged) >= job["characters"]],
        seed=job["seed"],
    )
    ids, prompt = [task["id"] for task in job["confirm"]], found.best_candidate["prompt"]
    rewards = [reward for reward, _ in ask_host("play", prompt=prompt, tasks=ids)]
    return {
        "rewards": dict(zip(ids, rewards, strict=True)),
        "episodes": found.total_metric_calls,
        "on_search": found.val_aggregate_scores,
    }


def with_dspy():
    """Its examples cannot hold native calls, so the calls are text."""
    import dspy
    from dspy.utils.exceptions import AdapterParseError
    from sklearn.feature_extraction.text import TfidfVectorizer

    def model(url, **options):
        return dspy.LM("hosted_vllm/any", api_base=url, api_key="none", cache=False, **options)

    task_model = model(job["host"], temperature=0, max_tokens=job["reply_tokens"])
    dspy.configure(lm=task_model, adapter=dspy.ChatAdapter(use_json_adapter_fallback=False))
    known = job["evolve"] + job["search"]
    # Tools that never change are stated once, so that the examples stay short.
    is_fixed = len({task.get("tools") for task in known}) == 1
    inputs = ["request"] if is_fixed else ["tools", "request"]
    if job["system"]:
        output, told = "solution", job["system"]
    else:
        output = "calls"
        told = f"{SEED_PROMPT} {DSPY_FORMAT}" + f"\n\nThe tools:\n{known[0]['tools']}" * is_fixed
    start = dspy.Predict(dspy.Signature(f"{', '.join(inputs)} -> {output}", told))

    def examples(tasks):
        return [dspy.Example(**task).with_inputs(*inputs) for task in tasks]

    if job["method"] == "knn":
        letters = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True)
        letters.fit([task["request"] for task in known])
        embedder = dspy.Embedder(lambda texts: letters.transform(texts).toarray(), caching=False)
        count = NEIGHBOURS if is_fixed else NEIGHBOURS // 2  # To fit the model's window.
        program = dspy.KNNFewShot(
            count, examples(known), embedder, max_bootstrapped_demos=0
        ).compile(start)
    else:
        optimiser = dspy.MIPROv2(
            lambda example, made, _=None: ask_host("grade", task=example.id, text=made[output]),
            prompt_model=model(job["capable"], timeout=1800),
            auto="light",
            num_threads=2,
            max_errors=job["episodes"],
            seed=job["seed"],
        )
        program = optimiser.compile(
            start, trainset=examples(job["evolve"]), valset=examples(job["search"])
        )
    episodes = len(task_model.history)

    def reward(task):
        try:
            text = program(**{name: task[name] for name in inputs})[output]
        except AdapterParseError as error:
            text = error.lm_response  # A right answer counts even without the marks.
        return task["id"], ask_host("grade", task=task["id"], text=text or "")

    with ThreadPoolExecutor(2) as pool:
        return {"rewards": dict(pool.map(reward, job["confirm"])), "episodes": episodes}


result = with_gepa() if job["method"] == "gepa" else with_dspy()
Path(job["output"]).write_text(json.dumps(result))
