"""What must be true of every schedule's occurrences in a log. It reads the events alone, and not the state."""

from collections import defaultdict


def check_occurrences(entries, is_one_of_its_times):
    """Returns each occurrence that was submitted, as the schedule's id and the time, with its application's id."""
    ran, live, owners = {}, defaultdict(set), {}
    due, timetables, paused = {}, {}, set()
    for entry in entries:
        event = entry.event
        name = getattr(event, "schedule_id", None)
        match entry.type:
            case "ScheduleAdded" | "ScheduleReplaced":
                due[name], timetables[name] = event.next_time, event.timetable
            case "SchedulePaused":
                paused.add(name)
            case "ScheduleResumed":
                assert due[name] > entry.time, f"{name} was resumed with an occurrence from its pause."
                paused.remove(name)
            case "ScheduleRemoved":
                paused.discard(name)
                del due[name], timetables[name]
                live.pop(name, None)
            case "ApplicationSubmitted":
                owners[event.application_id] = event.user
            case "ApplicationFinished":
                for apps in live.values():
                    apps.discard(event.application_id)
            case "OccurrenceSkipped" if event.cause == "OVERLAP":
                assert live[name], f"{name} skipped an occurrence for no reason."
            case "OccurrenceSubmitted":
                assert name.startswith(f"{owners[event.application_id]}:"), f"{name} did not run as its owner."
                assert not (live[name] and timetables[name].overlap == "SKIP"), f"{name} overlapped itself."
                live[name].add(event.application_id)
                if event.next_time is not None:
                    assert name not in paused, f"{name} ran while it was paused."
                    assert (name, event.scheduled_time) not in ran, f"An occurrence of {name} ran twice."
                    assert entry.time < event.next_time, f"{name} ran an occurrence that was not the latest."
                    ran[name, event.scheduled_time] = event.application_id
        if entry.type.startswith("Occurrence") and event.next_time is not None:
            assert event.scheduled_time == due[name], f"An occurrence of {name} was lost, or was decided twice."
            assert event.scheduled_time <= entry.time, f"An occurrence of {name} was decided early."
            assert is_one_of_its_times(timetables[name], event.scheduled_time), f"{name} ran at a wrong time."
            assert event.next_time > event.scheduled_time
            due[name] = event.next_time
    return ran


def is_multiple_of_its_minutes(timetable, time):
    """For the expressions `*/N * * * *`, where N divides 60."""
    return time % (int(timetable.cron.split()[0].removeprefix("*/")) * 60_000) == 0
