import resource

from ingot.stack import with_room_for_frames


def descend(depth):
    return depth and 1 + descend(depth - 1)


def test_recursing_again_and_again_touches_no_new_pages():
    @with_room_for_frames
    def faults(times, *, depth):
        before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        assert all(descend(depth) == depth for _ in range(times))
        return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before

    assert faults(1000, depth=500) < 1000
