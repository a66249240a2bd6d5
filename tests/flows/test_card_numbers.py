import random
import re

import pytest

from picoflow_flows.shop.card_numbers import MASK, mask_card_numbers

# The numbers that card networks and payment services publish for tests.
CARDS = ["4111 1111 1111 1111", "5555 5555 5555 4444", "2223 0031 2200 3222", "3782 822463 10005"]
CARDS += ["6011 0009 9013 9424", "3056 930902 5904", "6205 5000 0000 0000 004", "4222222222222"]
SEPARATORS = ["", " ", "  ", "-", " - ", ".", ". ", "/", ",", "\n", "\u00a0", "\u202f", "\u2013", "\u200b"]


@pytest.mark.parametrize("card", CARDS)
def test_a_card_is_masked_whatever_separates_its_groups(card):
    for separator in SEPARATORS:
        assert mask_card_numbers(f"It is {card.replace(' ', separator)}.") == f"It is {MASK}."


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        ("visa4111111111111111thanks", "visa#thanks"),
        ("A-1001 4111 1111 1111 1111", "A-1001 #"),
        ("4111 1111 1111 1111 12/29 123", "# 12/29 123"),
        ("4111 1111 1111 1111 020 7946 0958", "# 020 7946 0958"),
        ("+44 20 7946 0958 4111-1111-1111-1111", "+44 20 7946 0958 #"),
        ("10115 3782 822463 10005", "10115 #"),
        ("4111111111111111 5555555555554444", "# #"),
        ("+4111 1111 1111 1111", "+#"),
        ("41 11 11 11 11 11 11 11", "#"),
        ("41111111 11111111", "#"),
        ("3782 8224 6310 005", "#"),
        ("４１１１　１１１１　１１１１　１１１１", "#"),
        ("one digit is wrong: 4111 1111 1111 1112", "one digit is wrong: #"),
        ("with its date: 41111111111111111229", "with its date: #"),
    ],
)
def test_a_card_is_masked_among_other_numbers_and_when_it_is_oddly_typed(text, masked):
    assert mask_card_numbers(text) == masked.replace("#", MASK)


@pytest.mark.parametrize(
    "text",
    [
        "A-1001, A-1002 A-1003 A-1004",
        "orders 1001 1002 1003 1004",
        "+44 20 7946 0958 or (415) 555-0132 or 06.12.34.56.78",
        "+4222222222222",
        "00 49 151 2345 6789",
        "on 2030-01-02 2030-01-09, for €4,111.11, card ending 1111",
        "5 Elm Street, Westford 30159",
    ],
)
def test_other_numbers_survive(text):
    assert mask_card_numbers(text) == text


def test_no_numbers_around_a_card_keep_any_of_it_from_being_masked():
    chance = random.Random(1)

    def numbers():
        return [str(chance.randrange(10 ** chance.randint(1, 6))) for _ in range(chance.randrange(5))]

    for _ in range(2000):
        # Only the card has full-width digits, which tells them from its neighbours' afterwards.
        card = "".join(
            chr(ord(each) + 0xFEE0) if each.isdigit() else each for each in chance.choice(CARDS[:6])
        )
        text = chance.choice(SEPARATORS[1:]).join([*numbers(), *card.split(), *numbers()])
        assert not re.search("[０-９]", mask_card_numbers(text)), text
