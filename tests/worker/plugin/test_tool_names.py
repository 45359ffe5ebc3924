"""A declared function is found under the name that a framework gives it, wherever the tool is made."""

from langchain_core.tools import StructuredTool
from pydantic_ai import Agent

from takeback.worker.plugin.tool_names import names_as_tools


def test_a_tool_that_is_no_variable_of_a_module_is_found():
    def transfer(amount: int) -> str:
        """Send money."""
        return "sent"

    agent = Agent()
    agent.tool_plain(name="wire")(transfer)
    tool = StructuredTool.from_function(transfer, name="pay")
    assert names_as_tools([transfer]) == [(tool.name, transfer), ("transfer", transfer), ("wire", transfer)]
