"""A request to another machine, which takes time each way and arrives whatever becomes of its sender."""


def round_trip(loop, handle, there, back, *, error=None, error_after=None):
    """Return a future for what `handle()` returns in `there` seconds. An exception that it returns is raised.

    With `error`, the sender gets that instead, after `error_after` seconds. The request still arrives.
    """
    answer = loop.create_future()

    def reply(settle, value):
        if not answer.done():
            settle(value)

    def arrive():
        result = handle()
        if error is None:
            settle = answer.set_exception if isinstance(result, Exception) else answer.set_result
            loop.outside(back, reply, settle, result)

    loop.outside(there, arrive)
    if error is not None:
        loop.outside(there + back if error_after is None else error_after, reply, answer.set_exception, error)
    return answer
