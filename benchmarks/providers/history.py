"""A long conversation, in which every fourth turn calls a tool."""

from kakehi.pipeline import (
    AssistantMessage,
    Context,
    Text,
    ToolCall,
    ToolResult,
    ToolSpec,
    UserMessage,
)


def conversation(api, turns):
    messages = []
    for at in range(turns):
        messages.append(UserMessage(f"Question {at}: " + "what of the tide? " * 8))
        if at % 4 == 0:
            call = ToolCall(f"call_{at}", "tide", {"port": "Kobe", "day": at})
            messages.append(AssistantMessage((call,), "tool_use", api=api, model="m"))
            messages.append(ToolResult(call.id, "tide", "06:12 high, 12:30 low. " * 10))
        messages.append(AssistantMessage((Text("It turns at noon. " * 25),), api=api, model="m"))
    tide = ToolSpec("tide", "The tide at a port.", {"properties": {"port": {"type": "string"}}})
    return Context([*messages, UserMessage("Thanks.")], tools=[tide])
