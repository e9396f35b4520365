"""The names, arguments and flags that users may rely on. public.txt lists them.

A line may be added to it, or gain an optional argument. Any other change breaks someone's code.
"""

import dataclasses
import inspect
import typing
from functools import cached_property
from pathlib import Path

import click

import daskdedup
from daskdedup import cli, streams, training

MODULES = daskdedup, streams, training
COMMANDS = {"daskdedup": cli.commands} | {
    f"daskdedup {name}": command for name, command in sorted(cli.commands.commands.items())
}


def public():
    """Each public name in full with its object; a class is followed by its own members."""
    for module in MODULES:
        for name in module.__all__:
            yield (full := f"{module.__name__}.{name}"), (thing := getattr(module, name))
            if inspect.isclass(thing):
                fields = dict.fromkeys(getattr(thing, "__dataclass_fields__", ()))
                for member, value in sorted((fields | dict(vars(thing))).items()):
                    if not member.startswith("_"):
                        yield f"{full}.{member}", value


def arguments(function):
    """The signature without types, with the keywords of a typed `**` spelt out."""
    plain = []
    for one in inspect.signature(function).parameters.values():
        if typing.get_origin(one.annotation) is typing.Unpack:
            (keywords,) = typing.get_args(one.annotation)
            for name in keywords.__annotations__:
                plain.append(inspect.Parameter(name, one.KEYWORD_ONLY, default=...))
        elif one.name != "self":
            plain.append(one.replace(annotation=one.empty))
    return str(inspect.Signature(plain)).replace("=Ellipsis", "=...")


def lines():
    for name, thing in public():
        # Users get a dataclass from a function, and make only the other classes.
        made = inspect.isclass(thing) and not dataclasses.is_dataclass(thing)
        function = thing.__init__ if made else thing
        yield name + (arguments(function) if inspect.isfunction(function) else "")
    for name, command in COMMANDS.items():
        yield from (f"{name} {flag}" for one in command.params for flag in one.opts)


def test_the_public_surface_is_the_one_that_is_listed():
    assert list(lines()) == Path(__file__).with_name("public.txt").read_text().splitlines()


def test_every_public_function_class_and_property_has_a_docstring_of_its_own():
    def documented(name, thing):
        # A dataclass with no docstring is given its signature as one.
        return thing.__doc__ and not thing.__doc__.startswith(f"{name.rpartition('.')[2]}(")

    named = [*public(), *((module.__name__, module) for module in MODULES)]
    code = [
        (name, thing)
        for name, thing in named
        if callable(thing)
        or inspect.ismodule(thing)
        or isinstance(thing, property | cached_property)
    ]
    assert [name for name, thing in code if not documented(name, thing)] == []


def test_every_command_and_flag_has_help():
    for name, command in COMMANDS.items():
        options = [one for one in command.params if isinstance(one, click.Option)]
        assert command.help, name
        assert [one.name for one in options if not one.help] == [], name
