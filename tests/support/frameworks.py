"""Tool-using conversations by five clients, unchanged. It runs in a Python that has them all.

Each reads the proxy's address from its usual variables. It prints what each conversation did.
"""

import asyncio
import json
import sys
import traceback

ASK = "Send parcels 4 and 5."
SCHEMA = {"type": "object", "properties": {"parcel": {"type": "integer"}}, "required": ["parcel"]}
sent = []


def send_parcel(parcel: int) -> str:
    """Send one parcel."""
    sent.append(parcel)
    return "sent"


def openai_sdk(api, streams):
    import openai

    client, history = openai.OpenAI(), [{"role": "user", "content": ASK}]
    function = {"name": "send_parcel", "parameters": SCHEMA, "strict": False}
    while api == "chat":
        tools = [{"type": "function", "function": function}]
        asked = {"model": "clerk", "messages": history, "tools": tools}
        if streams:
            with client.chat.completions.stream(**asked) as stream:
                message = stream.get_final_completion().choices[0].message
        else:
            message = client.chat.completions.create(**asked).choices[0].message
        if not message.tool_calls:
            return message.content
        streams_own = {
            "parsed": True,
            "tool_calls": {"__all__": {"index": True, "function": {"parsed_arguments"}}},
        }
        history.append(message.model_dump(exclude_none=True, exclude=streams_own))
        for call in message.tool_calls:
            result = send_parcel(**json.loads(call.function.arguments))
            history.append({"role": "tool", "tool_call_id": call.id, "content": result})
    while True:
        asked = {"model": "clerk", "input": history, "tools": [{"type": "function", **function}]}
        if streams:
            with client.responses.stream(**asked) as stream:
                response = stream.get_final_response()
        else:
            response = client.responses.create(**asked)
        history += response.output
        if not (calls := [item for item in response.output if item.type == "function_call"]):
            return response.output_text
        for call in calls:
            result = send_parcel(**json.loads(call.arguments))
            history.append(
                {"type": "function_call_output", "call_id": call.call_id, "output": result}
            )


def anthropic_sdk(api, streams):
    import anthropic

    client, history = anthropic.Anthropic(), [{"role": "user", "content": ASK}]
    asked = {"model": "clerk", "max_tokens": 99, "messages": history}
    asked["tools"] = [{"name": "send_parcel", "input_schema": SCHEMA}]
    while True:
        if streams:
            with client.messages.stream(**asked) as stream:
                message = stream.get_final_message()
        else:
            message = client.messages.create(**asked)
        if message.stop_reason != "tool_use":
            return message.content[0].text
        results = [
            {"type": "tool_result", "tool_use_id": block.id, "content": send_parcel(**block.input)}
            for block in message.content
            if block.type == "tool_use"
        ]
        history += [
            {"role": "assistant", "content": message.content},
            {"role": "user", "content": results},
        ]


async def agents_sdk(api, streams):
    import agents
    import openai

    kind = agents.OpenAIChatCompletionsModel if api == "chat" else agents.OpenAIResponsesModel
    model, tools = kind("gemini-clerk", openai.AsyncOpenAI()), [agents.function_tool(send_parcel)]
    agent = agents.Agent("Clerk", instructions="Be brief.", model=model, tools=tools)
    if not streams:
        return (await agents.Runner.run(agent, ASK)).final_output
    run = agents.Runner.run_streamed(agent, ASK)
    async for _ in run.stream_events():
        pass
    return run.final_output


async def pydantic_ai(api, streams):
    from pydantic_ai import Agent

    kind = {"chat": "openai-chat", "responses": "openai-responses", "messages": "anthropic"}[api]
    name = "clerk" if api == "messages" else "gpt-5"  # It sends reasoning back only to such models.
    agent = Agent(f"{kind}:{name}", instructions="Be brief.", tools=[send_parcel])
    if not streams:
        return (await agent.run(ASK)).output
    async with agent.run_stream(ASK) as run:
        return await run.get_output()


def langgraph(api, streams):
    from langchain_anthropic import ChatAnthropic
    from langchain_openai import ChatOpenAI
    from langgraph.graph import START, MessagesState, StateGraph
    from langgraph.prebuilt import ToolNode, tools_condition

    if api == "messages":
        model = ChatAnthropic(model="clerk", streaming=streams)
    else:
        model = ChatOpenAI(model="clerk", streaming=streams, use_responses_api=api == "responses")
    bound, graph = model.bind_tools([send_parcel]), StateGraph(MessagesState)
    graph.add_node("model", lambda state: {"messages": [bound.invoke(state["messages"])]})
    graph.add_node("tools", ToolNode([send_parcel]))
    graph.add_edge(START, "model").add_edge("tools", "model")
    graph.add_conditional_edges("model", tools_condition)
    return str(graph.compile().invoke({"messages": [("user", ASK)]})["messages"][-1].text)


CLIENTS = {
    openai_sdk: ("chat", "responses"),
    anthropic_sdk: ("messages",),
    agents_sdk: ("chat", "responses"),
    pydantic_ai: ("chat", "responses", "messages"),
    langgraph: ("chat", "responses", "messages"),
}

if __name__ == "__main__":
    done = {}
    for client, apis in CLIENTS.items():
        for api in set(apis) & set(sys.argv[1:]):
            for streams in (False, True):
                sent.clear()
                try:
                    answer = client(api, streams)
                    answer = asyncio.run(answer) if asyncio.iscoroutine(answer) else answer
                except Exception:
                    answer = traceback.format_exc()[-700:]
                done[f"{client.__name__} {api} {streams}"] = [answer, sorted(sent)]
    print(json.dumps(done))
