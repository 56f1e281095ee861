"""A pydantic-ai agent whose tools are an MCP server's. Its last five lines are all the glue."""

import json
import os
import sys

from pydantic_ai import Agent
from pydantic_ai.mcp import MCPToolset

agent = Agent("openai-chat:clerk", toolsets=[MCPToolset(os.environ["PAPERGRAFT_MCP_URL"])])

history = []
for line in sys.stdin:
    result = agent.run_sync(json.loads(line)["content"], message_history=history)
    history = result.all_messages()
    print(json.dumps({"content": result.output}), flush=True)
