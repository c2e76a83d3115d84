// The transport between a job's ranks, over Gloo. Only gloo_transport.cpp includes Gloo.
#pragma once

#include "dist/rendezvous/rendezvous.h"
#include "dist/transport/transport.h"

namespace weft::dist {

/// Connects all of the job's ranks. `group_id` keeps this group's messages apart from others'.
std::unique_ptr<Transport> connect_gloo(const RankEnv& job, Rendezvous& rendezvous,
                                        std::uint32_t group_id, std::chrono::milliseconds timeout);

/// Some of the ranks of a Gloo transport, this one among them. They use the same connections, which
/// close with the last group that uses them, or when a rank is lost.
std::unique_ptr<Transport> split_gloo(const Transport& parent, const std::vector<int>& ranks,
                                      std::uint32_t group_id);

}  // namespace weft::dist
