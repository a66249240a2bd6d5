import pytest

from picoflow import Flow

RULE = "Never refund a gift card."
ARGUMENTS = {
    "google": "Args:\n    amount: How much,\n        at most.\n    ctx: Unseen.",
    "google with a type": "Args:\n    amount (int): How much,\n        at most.",
    "numpy": "Parameters\n----------\namount : int\n    How much,\n    at most.",
    "sphinx": ":param int amount: How much,\n    at most.",
    "epydoc": "@param amount: How much,\n    at most.",
}
ENDINGS = [
    RULE,
    f"Note:\n    {RULE}",
    f"Returns:\n    The receipt.\n\n{RULE}",
    f"Raises:\n    Retry: {RULE}",
    f"Examples\n--------\n{RULE}",
    f":returns: {RULE}",
    f"amount: {RULE}",
    f"Args:\n    amuont: {RULE}",
    f"Args:\n    {RULE}",
]


def spec_of(docstring, **options):
    def refund(ctx, amount: int): ...

    refund.__doc__ = docstring
    return Flow("f").tool(**options)(refund).signature.spec


@pytest.mark.parametrize("schema", [None, {"properties": {"amount": {}}, "required": ["amount"]}])
@pytest.mark.parametrize("style", ARGUMENTS)
def test_every_sentence_reaches_the_model(style, schema):
    for ending in ENDINGS:
        for gap in ("\n", "\n\n"):
            spec = spec_of(f"Refund an order.\n\n{ARGUMENTS[style]}{gap}{ending}", schema=schema)
            shown = f"{spec.description} {spec.parameters}"
            assert all(part in shown for part in ("Refund an order.", "How much,", "at most.", RULE)), ending


@pytest.mark.parametrize("style", ARGUMENTS)
def test_a_note_goes_to_its_argument_and_is_not_repeated(style):
    spec = spec_of(f"Refund an order.\n\n{ARGUMENTS[style]}")
    assert spec.description == "Refund an order."
    assert spec.parameters["properties"]["amount"]["description"].split() == ["How", "much,", "at", "most."]


def test_a_unit_in_the_place_of_a_type_is_kept():
    spec = spec_of("Refund.\n\nArgs:\n    amount (in cents): How much.")
    assert spec.parameters["properties"]["amount"]["description"] == "(in cents) How much."
