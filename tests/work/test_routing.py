from vidpack.work.routing import TaskQueue


def queue_of(count):
    queue = TaskQueue()
    for task in range(count):
        queue.add(task)
    return queue


def test_a_declined_task_goes_to_software_first_and_never_back():
    queue = queue_of(3)
    queue.put_back(queue.take(True), for_software=True)
    assert [queue.take(True), queue.take(False), queue.take(False)] == [1, 0, 2]


def test_nvdec_stops_looking_ahead_when_the_cores_have_enough():
    queue = queue_of(9)
    while queue.has_task_for(True, streams=4, cores=2):
        queue.put_back(queue.take(True), for_software=True)
    assert queue.take(True) == 2


def test_the_end_of_the_queue_is_kept_for_the_faster_decoder():
    queue = queue_of(12)
    queue.note_time(True, 1)
    queue.note_time(False, 3)
    while queue.has_task_for(False, streams=4, cores=2):
        queue.take(False)
    assert len(queue) == 8
    assert queue.has_task_for(False, streams=0, cores=2)
