"""An agent that knows nothing of Papergraft. It offers a request's tools, and prints its calls."""

import json
import os
import sys
import urllib.request
from pathlib import Path

request = sys.stdin.read()
tools = json.loads(Path(__file__).with_name("tools.json").read_bytes())[request.strip()]
body = {"model": "builtin", "messages": [{"role": "user", "content": request}], "tools": tools}
headers = {"Authorization": f"Bearer {os.environ['OPENAI_API_KEY']}"}
url = f"{os.environ['OPENAI_BASE_URL']}/chat/completions"
with urllib.request.urlopen(
    urllib.request.Request(url, json.dumps(body).encode(), headers)
) as reply:
    message = json.load(reply)["choices"][0]["message"]
calls = [call["function"] for call in message.get("tool_calls") or ()]
print(json.dumps(calls) if calls else message["content"])
