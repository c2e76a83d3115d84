# Asio is only headers, and has no pkg-config file on Debian 12. The compiler is asked again at each
# setup, since Meson would remember that a header was missing even after it is installed.
if run_command(cpp.cmd_array(), get_option('cpp_args'), '-E', '-x', 'c++', '-include', 'asio/version.hpp', '/dev/null',
               check: false).returncode() != 0
  error('standalone Asio was not found; install it (libasio-dev on Debian), or give its folder in CXXFLAGS')
endif

light_sources += {'dist': files(
  'collectives/collectives.cpp',
  'collectives/communicator.cpp',
  'collectives/router.cpp',
  'collectives/transfers.cpp',
  'elastic/coordinator.cpp',
  'elastic/coordinator_client.cpp',
  'elastic/coordinator_rounds.cpp',
  'elastic/coordinator_server.cpp',
  'elastic/elastic_launcher.cpp',
  'elastic/elastic_membership.cpp',
  'elastic/message.cpp',
  'elastic/worker_supervisor.cpp',
  'elastic/workers.cpp',
  'global.cpp',
  'grad_sync/reducer.cpp',
  'grad_sync/reducer_plan.cpp',
  'group.cpp',
  'launch/launch.cpp',
  'launch/log_forwarder.cpp',
  'launch/rank_process.cpp',
  'placements.cpp',
  'rendezvous/rank_env.cpp',
  'rendezvous/rendezvous.cpp',
  'rendezvous/torchrun_rendezvous.cpp',
  'timeline.cpp',
  'transport/connection.cpp',
  'transport/elastic_transport.cpp',
  'transport/gloo_mesh.cpp',
  'transport/job_transport.cpp',
  'transport/peer_monitor.cpp',
  'transport/shared_memory.cpp',
)}
sources += files('collectives/sum.cpp')
