"""A Pydantic AI agent whose tools pass docket's checkpoint. The model is a script, so it needs no key.

    pip install ./docket-runtime/python pydantic-ai-slim
    python examples/pydantic_agent.py      # then answer in another terminal, with `docket approve`
"""

from docket_runtime import Docket
from pydantic_ai import Agent, ModelRetry, RunContext
from pydantic_ai.messages import ModelMessage, ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import AgentInfo, FunctionModel

SCRIPT = [
    ToolCallPart("find_order", {"order": "A-17"}),
    ToolCallPart("refund", {"order": "A-17", "amount": 900}),
    ToolCallPart("refund", {"order": "A-17", "amount": 400}),
]


def scripted_model(messages: list[ModelMessage], _: AgentInfo) -> ModelResponse:
    print("the model reads:", getattr(messages[-1].parts[-1], "content", ""))
    step = len(messages) // 2
    return ModelResponse(parts=[SCRIPT[step] if step < len(SCRIPT) else TextPart("That is all.")])


# With ModelRetry, a refusal goes to the model in place of ending the run.
docket = Docket("helpdesk", raises=ModelRetry)
agent = Agent(FunctionModel(scripted_model), deps_type=dict[str, int], retries=3)


@agent.tool
@docket.gate(read_only=True, ignore=["context"])
def find_order(context: RunContext[dict[str, int]], order: str) -> str:
    """Looks an order up."""
    return f"{order} came to {context.deps[order]}"


@agent.tool_plain
@docket.gate
async def refund(order: str, amount: int) -> str:
    """Pays some of an order back."""
    return f"refunded {amount} on {order}"


print(agent.run_sync("My order A-17 arrived broken.", deps={"A-17": 400}).output)
