// The transport between a job's ranks: shared memory if all of a group's ranks can share it, and
// otherwise TCP.
#pragma once

#include "dist/rendezvous/rendezvous.h"
#include "dist/transport/transport.h"

namespace weft::dist {

/// Connects all of the job's ranks. `group_id` keeps this group's messages apart from others'.
std::unique_ptr<Transport> connect_job(const RankEnv& job, Rendezvous& rendezvous,
                                       std::uint32_t group_id, std::chrono::milliseconds timeout);

/// Some of the ranks of such a transport, which all call this. They use the same connections, which
/// close with the last group that uses them, or when a rank is lost.
std::unique_ptr<Transport> split_job_transport(const Transport& parent,
                                               const std::vector<int>& ranks,
                                               std::uint32_t group_id);

}  // namespace weft::dist
