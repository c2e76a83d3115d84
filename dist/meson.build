public_headers += [
  'dist/collectives.h',
  'dist/group.h',
  'dist/placements.h',
  'dist/timeline.h',
  'dist/workers.h',
]

sources += files(
  'agent_meeting.cpp',
  'agreement.cpp',
  'buckets.cpp',
  'collectives.cpp',
  'communicator.cpp',
  'group.cpp',
  'job.cpp',
  'meeting.cpp',
  'mesh.cpp',
  'placements.cpp',
  'reducer.cpp',
  'socket.cpp',
  'timeline.cpp',
  'transfers.cpp',
)

light_sources += files(
  'channel.cpp',
  'coordinator.cpp',
  'crew.cpp',
  'elastic.cpp',
  'lane.cpp',
  'launch.cpp',
  'line.cpp',
  'member.cpp',
  'message.cpp',
  'process.cpp',
  'reception.cpp',
  'relay.cpp',
  'rounds.cpp',
  'stop_signals.cpp',
  'workers.cpp',
)
