// tools/setup, with stand-ins for the package manager of a system that is too old.
#include "tests/tools/command.h"

namespace weft::test {

TEST_CASE("tools/setup names what is too old or missing, before it installs anything") {
  const TemporaryFolder here;
  write_file(here / "apt-get", "#!/bin/sh\necho \"$@\" >> calls\n");
  write_file(here / "sudo", "#!/bin/sh\nexec \"$@\"\n");
  write_file(here / "dpkg-query", "#!/bin/sh\n");
  write_file(here / "apt-cache", R"(#!/bin/sh
    case $2 in
      $OLD) echo "  Candidate: 0.61.2-1" ;;
      $ABSENT) ;;
      *) echo "  Candidate: 4:13.2" ;;
    esac)");
  const std::string setup = " PATH=$PWD:$PATH '" WEFT_SOURCE_ROOT "/tools/setup'";
  const Outcome refused = shell(here, "chmod +x * && OLD=meson ABSENT=libgloo-dev" + setup);
  CHECK(refused.status == 2);
  CHECK(refused.errors == has("nothing was installed", "meson is 0.61.2-1, and weft needs 1.0",
                              "no package libgloo-dev"));
  CHECK(read_file(here / "calls") != has("install"));
  CHECK(shell(here, setup).status == 0);
  CHECK(read_file(here / "calls") == has("install", "meson"));
}

}  // namespace weft::test
