"""Parses a trace with Perfetto's own message definitions, and prints what its tracks hold."""

import json
import sys
from typing import Any

from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace, TrackEvent

with open(sys.argv[1], "rb") as file:
    trace = Trace.FromString(file.read())
known_size = trace.ByteSize()
trace.DiscardUnknownFields()
assert trace.ByteSize() == known_size, "a field is not one of Perfetto's"

tracks: dict[int, dict[str, Any]] = {}
texts: dict[int, str] = {}
events: list[tuple[int, TrackEvent]] = []
for packet in trace.packet:
    texts.update((text.iid, text.str.decode()) for text in packet.interned_data.debug_annotation_string_values)
    if packet.track_descriptor.HasField("thread"):
        thread = packet.track_descriptor.thread
        tracks[packet.track_descriptor.uuid] = {"tid": thread.tid, "name": thread.thread_name, "total": 0}
    if packet.HasField("track_event"):
        events.append((packet.timestamp, packet.track_event))

open_slices: dict[int, tuple[int, str]] = {}
open_flows: set[int] = set()
stacks: set[str] = set()
arrows = 0
for time, event in sorted(events, key=lambda timed: timed[0]):
    track = tracks[event.track_uuid]
    open_flows.update(event.flow_ids)
    for flow in event.terminating_flow_ids:
        open_flows.remove(flow)
        arrows += 1
    stacks.update(texts[note.string_value_iid] for note in event.debug_annotations if note.name == "stack")
    if event.type == TrackEvent.TYPE_SLICE_BEGIN:
        assert event.track_uuid not in open_slices, "slices overlap"
        open_slices[event.track_uuid] = (time, event.name)
    elif event.type == TrackEvent.TYPE_SLICE_END:
        start, name = open_slices.pop(event.track_uuid)
        track[name] = track.get(name, 0) + time - start
        track["total"] += time - start
assert not open_slices and not open_flows

threads = {track["tid"]: track for track in tracks.values()}
print(json.dumps({"threads": threads, "arrows": arrows, "stacks": sorted(stacks)}))
