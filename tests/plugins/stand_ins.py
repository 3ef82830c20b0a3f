"""Stand-ins for TensorRT's objects, made from the signatures that its real bindings document.

One refuses a member that the real class lacks, and arguments that fit none of its overloads. It
answers with a stand-in for the documented return type, unless it was told what to answer.
"""

import inspect
import keyword
import re
from types import ModuleType

PLAIN = {"bool": True, "int": 1, "str": "text", "None": None}
CPP_NAMES = {"nvonnxparser::IParserError": "ParserError"}  # documented before its class was bound


class Misfit(AssertionError):
    pass


def overloads(function):
    """The signature of each, less `self`, and its return type's name."""
    found = re.findall(r"^(?:\d+\. )?\w*\((.*)\) -> (.*)$", function.__doc__ or "", re.M)
    for listed, returned in found:
        parameters = []
        for place, text in enumerate(re.split(r", (?=\w+: )", listed)[1:]):
            name, kind = re.match(r"(\w+): ([^=]*)", text).groups()
            name = f"argument{place}" if keyword.iskeyword(name) else name  # such as `in`
            kind = kind.strip()
            default = None if " = " in text else inspect.Parameter.empty
            how = inspect.Parameter.POSITIONAL_OR_KEYWORD
            parameters.append(
                inspect.Parameter(name, how, default=default, annotation=kind.strip())
            )
        yield inspect.Signature(parameters), returned


class Bindings(ModuleType):
    """The real module, but for the classes in `replaced`, whose instances are stand-ins."""

    def __init__(self, real, replaced):
        super().__init__("tensorrt")
        self.real, self.replaced = real, replaced
        self.answers = {}  # by "Class.member": a value, or for a method a function
        self.used = set()

    def __getattr__(self, name):
        found = getattr(self.real, name)
        if name not in self.replaced:
            return found

        def construct(*args, **kwargs):
            self.return_type(f"{name}.__init__", found.__init__, args, kwargs)
            return StandIn(self, found)

        return construct

    def make(self, type_name, **values):
        if type_name in PLAIN:
            return PLAIN[type_name]
        name = type_name.rpartition(".")[2]
        return StandIn(self, getattr(self.real, CPP_NAMES.get(name, name)), values)

    def return_type(self, label, function, args, kwargs):
        for signature, returned in overloads(function):
            try:
                bound = signature.bind(*args, **kwargs).arguments
            except TypeError:
                continue
            if all(self.fits(bound[name], signature.parameters[name].annotation) for name in bound):
                return returned
        raise Misfit(f"TensorRT's {label} does not take {args} and {kwargs}")

    def fits(self, value, type_name):
        """Only TensorRT's own types are checked."""
        if not type_name.startswith(self.real.__name__):
            return True
        given = value.real_class if type(value) is StandIn else type(value)
        return issubclass(given, getattr(self.real, type_name.rpartition(".")[2]))


class StandIn:
    def __init__(self, bindings, real_class, values=()):
        vars(self).update(bindings=bindings, real_class=real_class, values=dict(values))

    def find(self, name):
        label = f"{self.real_class.__name__}.{name}"
        if not hasattr(self.real_class, name):
            raise Misfit(f"TensorRT has no {label}")
        self.bindings.used.add(label)
        return label, getattr(self.real_class, name)

    def __getattr__(self, name):
        label, member = self.find(name)
        answers = self.bindings.answers
        if isinstance(member, property):
            if name in self.values:
                return self.values[name]
            if label in answers:
                return answers[label]
            return self.bindings.make(next(overloads(member.fget))[1])

        def call(*args, **kwargs):
            returned = self.bindings.return_type(label, member, args, kwargs)
            if label in answers:
                return answers[label](*args, **kwargs)
            return self.bindings.make(returned)

        return call

    def __setattr__(self, name, value):
        if name == "__class__":  # how TensorRT's layers are cast
            assert issubclass(value, self.real_class)
            vars(self)["real_class"] = value
        elif not getattr(self.find(name)[1], "fset", None):
            raise Misfit(f"TensorRT's {name} cannot be set")
