import asyncio

import pytest
import zmq

from earwitness.service.sockets.publisher import Batching, Publisher, waiting_events
from support.outlets import decision, start


@pytest.fixture
def batching():
    """With `published()`, the numbers of the decisions that have gone out since it was last called."""
    context = zmq.Context()
    publisher = Publisher(context)
    subscriber, batching = publisher.subscriber(["decision"]), Batching(publisher)
    batching.published = lambda: [event.seq for event in waiting_events(subscriber)]
    yield batching
    context.destroy()


def test_each_turns_events_go_out_in_order_once_it_is_over(batching):
    async def turns():
        for first in (0, 3):
            batching.publish([decision(first), decision(first + 1)])
            batching.publish([decision(first + 2)])
            assert batching.published() == []
            await asyncio.sleep(0)
            assert batching.published() == [first, first + 1, first + 2]

    asyncio.run(turns())


def test_a_flush_sends_them_at_once_and_only_once(batching):
    async def last_turn():
        batching.publish([decision(0)])
        batching.flush()
        assert batching.published() == [0]
        await asyncio.sleep(0)
        assert batching.published() == []

    asyncio.run(last_turn())


def test_an_event_that_cannot_be_packed_costs_other_streams_nothing(batching):
    async def turn():
        batching.publish([decision(0)])
        with pytest.raises(TypeError):
            batching.publish([start("a-2", call_id=object())])
        batching.publish([decision(1)])
        await asyncio.sleep(0)

    asyncio.run(turn())
    assert batching.published() == [0, 1]
