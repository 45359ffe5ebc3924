"""The base class of tools.

A tool's fields are its arguments, and its docstring is the description that the model reads.
"""

import inspect
from abc import abstractmethod
from typing import Annotated, Any, ClassVar, Self

from mcp import types
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError

from takeback.contract.errors import TakebackError
from takeback.contract.json_type import Json
from takeback.contract.text import clean
from takeback.control.mcp.call import McpCall


def _without_nul(text: str) -> str:
    if "\0" in text:
        raise ValueError("it has a NUL character")
    return text


LONGEST_TEXT = 16_384
"""Of a name, a path or an address. A body or a statement is limited only by the size of its message."""
MOST_TEXTS = 1000
WITHOUT_NUL = AfterValidator(_without_nul)

Text = Annotated[str, Field(min_length=1, max_length=LONGEST_TEXT), WITHOUT_NUL]
Texts = Annotated[list[Text], Field(min_length=1, max_length=MOST_TEXTS)]


class Arguments(BaseModel):
    # A misspelt selector must not turn into a request for everything.
    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)


class McpTool(Arguments):
    name: ClassVar[str]
    title: ClassVar[str]
    read_only: ClassVar[bool] = False
    destructive: ClassVar[bool] = True
    idempotent: ClassVar[bool] = False
    open_world: ClassVar[bool] = True

    @abstractmethod
    async def perform(self, call: McpCall) -> Json:
        """Carry the call out. It has a thread and an event loop of its own, and so may block."""

    @classmethod
    def is_revert(cls, arguments: Json) -> bool:
        """Whether a call with these arguments is a revert, which stops the calls before it."""
        return False

    @classmethod
    def read(cls, arguments: Json) -> Self:
        try:
            return cls.model_validate({name: value for name, value in arguments.items() if value is not None})
        except ValidationError as error:
            faults = "; ".join(f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors()[:5])
            takes = ", ".join(cls.model_json_schema()["properties"]) or "no arguments"
            raise TakebackError("malformed", clean(f"Nothing was done. {faults}. {cls.name} takes {takes}.")) from None

    @classmethod
    def listing(cls) -> types.Tool:
        schema = cls.model_json_schema()
        hints = types.ToolAnnotations(
            read_only_hint=cls.read_only,
            destructive_hint=cls.destructive and not cls.read_only,
            idempotent_hint=cls.idempotent or cls.read_only,
            open_world_hint=cls.open_world,
        )
        del schema["description"]
        return types.Tool(
            name=cls.name,
            title=cls.title,
            description=" ".join(inspect.cleandoc(cls.__doc__ or "").split()),
            input_schema=_plain(schema, schema.pop("$defs", {})),
            annotations=hints,
        )


def _plain(schema: Json, definitions: Json) -> Json:
    """Return a JSON Schema without references and nulls, which some providers' models refuse."""
    schema = {key: value for key, value in schema.items() if key != "title" and value is not None}
    choices: list[Any] = [each for each in schema.pop("anyOf", ()) if each != {"type": "null"}]
    if "$ref" in schema:
        choices = [definitions[schema.pop("$ref").rpartition("/")[2]]]
    if len(choices) == 1:
        return {**_plain(choices[0], definitions), **schema}
    if "properties" in schema:
        schema["properties"] = {name: _plain(each, definitions) for name, each in schema["properties"].items()}
    return {**schema, "anyOf": choices} if choices else schema
