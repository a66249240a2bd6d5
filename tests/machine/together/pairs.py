"""The shortest histories in which two features meet. Every one is run, so none depends on the seed."""

from tests.machine.together.machine import TogetherMachine
from tests.machine.world import play

MOMENTS = {
    "an effect is being claimed": ("as_an_effect_starts", "free", False),
    "an effect is at the vendor": ("as_an_effect_starts", "keyed", True),
    "an approval waits": ("as_an_approval_waits_in_a_sub_flow",),
    "a message is being answered": ("as_a_message_is_answered", "free"),
    "the user agrees": ("as_the_user_agrees", False),
    "the user agrees after a doubt": ("as_the_user_agrees", True),
    "a timer is firing": ("as_a_timer_fires", "free", "hangs before"),
    "a timer has fired": ("as_a_timer_fires", "prefer", "hangs after"),
    "the profile has changed": ("as_the_profile_changes", "crashes after"),
    "a caller has died": ("as_a_caller_dies", "free"),
}


def meet(moment, meanwhile):
    name, *args = MOMENTS[moment]

    def history(machine):
        machine.begin("merge", "inline", voids=True, depth=1)
        getattr(machine, name)(*args, then=(meanwhile, "chat", "fri", 1))
        machine.send_again(1, (1, None, "answers"))

    play(TogetherMachine, history)
