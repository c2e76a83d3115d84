// Jobs of several nodes, and other launchers, all on loopback. tests/long/machines has the real
// ones.
#include <netinet/in.h>
#include <sys/socket.h>

#include <atomic>
#include <deque>
#include <sstream>

#include "tests/support/processes.h"
#include "tests/tools/command.h"

namespace weft::test {
namespace {

using namespace std::chrono_literals;

const std::string fit_example = WEFT_COMMAND_FOLDER "/../examples/fit";

/// A TCP socket on loopback.
class Client {
 public:
  Client() = default;
  Client(const Client&) = delete;
  Client& operator=(const Client&) = delete;
  ~Client() { close(socket_); }

  int bind_to_any_port() const {
    sockaddr_in address = at(0);
    socklen_t size = sizeof address;
    REQUIRE(bind(socket_, reinterpret_cast<sockaddr*>(&address), size) == 0);
    getsockname(socket_, reinterpret_cast<sockaddr*>(&address), &size);
    return ntohs(address.sin_port);
  }

  bool say(int port, const std::string& bytes) const {
    sockaddr_in address = at(port);
    const timeval timeout{0, 200'000};  // for a port whose queue is full
    setsockopt(socket_, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout);
    return connect(socket_, reinterpret_cast<sockaddr*>(&address), sizeof address) == 0 &&
           send(socket_, bytes.data(), bytes.size(), MSG_NOSIGNAL) >= 0;
  }

 private:
  static sockaddr_in at(int port) { return {AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}, {}}; }

  int socket_ = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
};

std::string unused_address() { return "127.0.0.1:" + std::to_string(Client().bind_to_any_port()); }

/// "ADDRESS:PORT", in hexadecimal, for each TCP socket on which this process listens.
std::vector<std::string> listeners_of(pid_t id) {
  std::string own;
  std::error_code error;
  for (std::filesystem::directory_iterator file("/proc/" + std::to_string(id) + "/fd", error), end;
       !error && file != end; file.increment(error)) {
    std::error_code closed;
    own += std::filesystem::read_symlink(*file, closed);
  }
  std::vector<std::string> found;
  std::istringstream table(read_file("/proc/net/tcp"));
  for (std::string line; std::getline(table, line);) {
    std::istringstream words(line);
    std::array<std::string, 10> fields;
    for (std::string& field : fields) words >> field;
    if (fields[3] == "0A" && own == has("[" + fields[9] + "]")) found.push_back(fields[1]);
  }
  return found;
}

std::vector<std::string> node(int number, const std::string& address,
                              const std::string& job = "ours") {
  return {command_folder() / "weft",
          "run",
          "-n",
          "2",
          "--nodes",
          "2",
          "--node-rank",
          std::to_string(number),
          "--address",
          address,
          "--job",
          job,
          fit_example};
}

}  // namespace

TEST_CASE("two nodes train as one job, which no unknown client or other job can join or end") {
  const TemporaryFolder here;
  const std::string address = unused_address();
  const int port = std::stoi(address.substr(address.find(':') + 1));
  Process first(here / "first", node(0, address));
  while (!Client().say(port, "")) REQUIRE(first.status(5ms) == -1);

  const std::array<Client, 4> unknown_clients;
  CHECK(unknown_clients[0].say(port, ""));
  CHECK(unknown_clients[1].say(port, "GET / HTTP/1.1\r\n"));
  CHECK(unknown_clients[2].say(port, std::string(5000, '\xff')));
  CHECK(unknown_clients[3].say(port, std::string(5000, '\0')));
  Process other(here / "other", node(1, address, "theirs"));
  CHECK(other.status(60s) != 0);
  CHECK(other.output() == has("another job has its rendezvous at that address"));

  Process second(here / "second", node(1, address));
  CHECK(second.status(60s) == 0);
  CHECK(first.status(60s) == 0);
  CHECK(first.output() == shell(here, "'" + fit_example + "'").out);
}

TEST_CASE("local ranks listen only on loopback, and restart if an unknown client comes first") {
  const TemporaryFolder here;
  const auto rank = [&](const char* number) {
    return std::vector<std::string>{
        "env",  "WEFT_TIMEOUT=5", "WEFT_WORLD_SIZE=2", "WEFT_JOB=" + here.path(),
        number, fit_example};
  };
  // Gloo listens for about a millisecond. So the second rank runs in short bursts, and is stopped
  // while the unknown client looks.
  bool has_connected = false;
  for (int tries = 0; tries < 50 && !has_connected; ++tries) {
    std::filesystem::remove(here / "0");
    Process first(here / "0", rank("WEFT_RANK=0"));
    Process second(here / "1", rank("WEFT_RANK=1"));
    std::deque<Client> unknown_clients;
    while (!has_connected && first.status(0ms) == -1) {
      kill(second.id(), SIGSTOP);
      std::this_thread::sleep_for(1ms);
      for (const Process* process : {&first, &second}) {
        for (const std::string& listener : listeners_of(process->id())) {
          CHECK(listener.starts_with("0100007F:"));
          has_connected |= unknown_clients.emplace_back().say(
              std::stoi(listener.substr(9), nullptr, 16), std::string(200, 'x'));
        }
      }
      kill(second.id(), SIGCONT);
      std::this_thread::sleep_for(20us);
    }
    CHECK(second.status(60s) == 0);
    CHECK(first.status(60s) == 0);
    CHECK(first.output() == shell(here, "'" + fit_example + "'").out);
  }
  CHECK(has_connected);
}

TEST_CASE("once ranks have connected, Gloo accepts no client") {
  const std::vector<std::string> before = listeners_of(getpid());
  std::atomic<int> accepted = 0;
  on_ranks({2}, [&](const dist::Group& group) {
    dist::barrier(group);
    for (const std::string& listener : listeners_of(getpid())) {
      if (std::ranges::count(before, listener) == 0)
        accepted += Client().say(std::stoi(listener.substr(9), nullptr, 16), "x") ? 1 : 0;
    }
    dist::barrier(group);
  });
  CHECK(accepted == 0);
}

TEST_CASE("ranks join by the variables of torchrun, Open MPI, MPICH and Slurm") {
  const TemporaryFolder here;
  const std::string alone = shell(here, "'" + fit_example + "'").out;
  const std::string address = unused_address();
  const std::string port = address.substr(address.find(':') + 1);
  const std::string slurm =
      "SLURM_STEP_NUM_TASKS=3 SLURM_PROCID=$r SLURM_JOB_ID=$$ SLURM_STEP_ID=0 ";
  for (const std::string& variables :
       {"WORLD_SIZE=3 RANK=$r MASTER_ADDR=localhost MASTER_PORT=" + port,
        std::string("OMPI_COMM_WORLD_SIZE=3 OMPI_COMM_WORLD_RANK=$r OMPI_COMM_WORLD_LOCAL_SIZE=3 "
                    "PMIX_NAMESPACE=$$"),
        "PMI_SIZE=3 PMI_RANK=$r WEFT_ADDRESS=" + address,
        slurm + "SLURM_STEP_TASKS_PER_NODE=3 WORLD_SIZE=1",
        slurm + "SLURM_STEP_TASKS_PER_NODE=3 WORLD_SIZE=3 PMI_SIZE=3 PMI_RANK=$r",
        slurm + "SLURM_STEP_TASKS_PER_NODE='1(x3)' SLURM_STEP_NODELIST='127.0.0.[1-2,5],spare'"}) {
    std::ostringstream script;
    script << "for r in 0 1 2; do WEFT_TIMEOUT=20 OMP_NUM_THREADS=1 " << variables << " '"
           << fit_example << "' > $r & done; wait; cat 0 1 2";
    const Outcome outcome = shell(here, script.str());
    INFO(variables, "\n", outcome.errors);
    CHECK(outcome.out == alone);
  }
  CHECK(shell(here, "SLURM_NTASKS=3 SLURM_PROCID=0 '" + fit_example + "'").out ==
        alone);  // a batch script
  CHECK(refusal(here, "OMPI_COMM_WORLD_SIZE=3 OMPI_COMM_WORLD_RANK=0 weft train") ==
        has("WEFT_ADDRESS"));
  CHECK(refusal(here, "WORLD_SIZE=3 weft train") == has("RANK is not set"));
}

TEST_CASE("a node that is missing or misconfigured is named") {
  const TemporaryFolder here;
  const std::string start = "WEFT_TIMEOUT=1 weft run -n 2 --nodes 2 --address " + unused_address();
  CHECK(shell(here, start + " '" + fit_example + "'").errors ==
        has("[1] ", "ranks 2, 3 did not arrive within 1 s"));
  CHECK(shell(here, start + " --node-rank 1 '" + fit_example + "'").errors ==
        has("rank 0 did not arrive within 1 s on 127.0.0.1:"));
  CHECK(refusal(here, start + " --node-rank 2 true") == has("--node-rank", "got 2"));
  CHECK(refusal(here, "weft run -n 2 --nodes 2 true") == has("--address"));
  CHECK(refusal(here, "weft run -n 2 --nodes 2 --address host:99999 true") ==
        has("HOST:PORT", "host:99999"));
}

}  // namespace weft::test
