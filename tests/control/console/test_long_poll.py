"""Long polls."""

from takeback.control.console.long_poll import LongPolls


async def test_a_long_poll_stops_looking_once_its_sender_has_left():
    live, looks = LongPolls(), []

    async def look():
        looks.append(True)
        return {"version": 1}

    async def has_left():
        return len(looks) >= 3

    stamp = (await live.once_changed("run", look, None, has_left))["stamp"]
    assert (await live.once_changed("run", look, stamp, has_left))["stamp"] == stamp
    assert len(looks) == 3
