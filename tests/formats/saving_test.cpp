#include <fcntl.h>
#include <sys/ptrace.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <catch2/catch_test_macros.hpp>
#include <csignal>
#include <set>

#include "formats/files/file_transaction.h"
#include "formats/model_file.h"
#include "formats/safetensors.h"
#include "graph/builder.h"
#include "tests/formats/support.h"

namespace tandem::test {
namespace {

using Names = std::vector<std::string>;

Tensor weight(float value, int count = 4) { return Tensor::of({count}, std::vector<float>(count, value)); }

Graph graph_of(const Tensor& tensor, const std::string& node_name = "y", const std::string& weight_name = "w") {
  return GraphBuilder{.constants = {{weight_name, tensor}, {"unused", weight(0)}},
                      .nodes = {{node_name, "Relu", {weight_name}}},
                      .outputs = {node_name}}
      .build();
}

Tensor weight_in(const std::string& path, const std::string& name = "w") {
  const Graph graph = load_graph(path);
  return value_named(graph, name).constant;
}

// Saves in a process whose files cannot grow past 1,000 bytes, and returns its wait status.
int save_on_small_disk(const Graph& graph, const std::string& path, bool killed) {
  const pid_t child = fork();
  if (child == 0) {
    const rlimit small{1000, 1000};
    setrlimit(RLIMIT_FSIZE, &small);
    std::signal(SIGXFSZ, killed ? +[](int) { std::raise(SIGKILL); } : SIG_IGN);
    try {
      save_graph(graph, path);
    } catch (const Error& error) {
      _exit(error.mend().starts_with("free some space") ? 1 : 2);
    }
    _exit(0);
  }
  int status = 0;
  REQUIRE(waitpid(child, &status, 0) == child);
  return status;
}

// Saves in a process that is killed as it enters or leaves a system call, after so many such stops. False if it ends
// first.
bool is_killed_saving(const Graph& graph, const std::string& path, int stops) {
  const pid_t child = fork();
  if (child == 0) {
    if (ptrace(PTRACE_TRACEME, 0, nullptr, nullptr) != 0) _exit(1);
    std::raise(SIGSTOP);
    try {
      save_graph(graph, path);
    } catch (const Error&) {
      _exit(2);
    }
    _exit(0);
  }
  int status = 0;
  while (waitpid(child, &status, 0) == child && WIFSTOPPED(status)) {
    if (stops-- == 0) {
      kill(child, SIGKILL);
    } else {
      ptrace(PTRACE_SYSCALL, child, nullptr, nullptr);
    }
  }
  if (WIFSIGNALED(status)) return true;
  if (WEXITSTATUS(status) == 1) SKIP("this system does not let a process trace its child");
  REQUIRE(WEXITSTATUS(status) == 0);
  return false;
}

TEST_CASE("a kill at any system call of a save leaves the old graph or the new one, with its own weights") {
  const Graph next = graph_of(weight(2, 3000), "new");
  std::set<std::string> survivors;
  for (int stops = 0;; ++stops) {
    CAPTURE(stops);
    const Folder folder;
    const std::string path = folder.path("g.json");
    save_graph(graph_of(weight(1), "old"), path);
    if (!is_killed_saving(next, path, stops)) break;
    const Graph graph = load_graph(path);
    const std::string& name = graph.nodes.at(0).name;
    check_same(value_named(graph, "w").constant, name == "old" ? weight(1) : weight(2, 3000));
    survivors.insert(name);
  }
  CHECK(survivors == std::set<std::string>{"new", "old"});
}

TEST_CASE_METHOD(Folder, "saving over a loaded graph gives it new weights, and leaves the mapped ones valid") {
  save_graph(graph_of(weight(1)), path("g.json"));
  const Names first = names();
  REQUIRE(first.size() == 2);
  CHECK_FALSE(SafetensorsFile(path(first[1])).find("unused"));

  const Graph mapped = load_graph(path("g.json"));
  save_graph(mapped, path("g.json"));
  CHECK(names() == first);
  check_same(weight_in(path("g.json")), weight(1));

  save_graph(graph_of(weight(2)), path("g.json"));
  CHECK(names().size() == 3);
  check_same(weight_in(path("g.json")), weight(2));
  check_same(value_named(mapped, "w").constant, weight(1));
}

TEST_CASE_METHOD(Folder, "saving keeps weights that another graph may share") {
  save_graph(graph_of(weight(1)), path("a.json"));
  put("b.json", content_of(path("a.json")));
  save_graph(graph_of(weight(2)), path("a.json"));
  check_same(weight_in(path("b.json")), weight(1));

  CHECK_THROWS_AS(save_graph(graph_of(weight(2)), path(names()[1])), Error);
  check_same(weight_in(path("a.json")), weight(2));
  check_same(weight_in(path("b.json")), weight(1));
}

TEST_CASE_METHOD(Folder, "a full disk or a kill while either file is written leaves the old graph and weights") {
  save_graph(graph_of(weight(1)), path("g.json"));
  const Names before = names();
  for (const bool killed : {false, true}) {
    for (const Graph& large : {graph_of(weight(2, 1000)), graph_of(weight(2), std::string(1000, 'y'))}) {
      const int status = save_on_small_disk(large, path("g.json"), killed);
      CHECK((killed ? WIFSIGNALED(status) : WEXITSTATUS(status) == 1));
      check_same(weight_in(path("g.json")), weight(1));
      if (!killed) CHECK(names() == before);
    }
  }
}

TEST_CASE_METHOD(Folder, "a kill in the middle of the weights leaves no part of them behind") {
  const int probe = open(path("").c_str(), O_TMPFILE | O_WRONLY, 0600);
  if (probe < 0) SKIP("this file system has no nameless files");
  close(probe);
  const int status = save_on_small_disk(graph_of(weight(2, 1000)), path("g.json"), true);
  CHECK(WIFSIGNALED(status));
  CHECK(names().empty());
}

TEST_CASE_METHOD(Folder, "a constant may have the name that safetensors reserves") {
  save_graph(graph_of(weight(3), "y", "__metadata__"), path("g.json"));
  CHECK(names() == Names{"g.json"});
  check_same(weight_in(path("g.json"), "__metadata__"), weight(3));
}

TEST_CASE_METHOD(Folder, "files of one transaction change together or not at all") {
  using std::filesystem::perms;
  std::filesystem::permissions(put("old", "before"), perms::owner_read | perms::owner_write);
  FileTransaction files;
  for (const char* name : {"old", "new", "blocked"}) files.write(path(name), {"af", "ter"});
  CHECK(content_of(path("old")) == "before");

  SECTION("on success") {
    files.commit();
    CHECK(names() == Names{"blocked", "new", "old"});
    for (const std::string& name : names()) CHECK(content_of(path(name)) == "after");
    CHECK(std::filesystem::status(path("old")).permissions() == (perms::owner_read | perms::owner_write));
  }
  SECTION("when the last cannot be renamed") {
    std::filesystem::create_directory(path("blocked"));
    check_refusal([&] { files.commit(); }, {"blocked", "cannot write", "check that", ErrorCode::io});
    CHECK(names() == Names{"blocked", "old"});
    CHECK(content_of(path("old")) == "before");
  }
}

TEST_CASE_METHOD(Folder, "only a regular file is replaced") {
  std::filesystem::create_directory(path("folder"));
  std::filesystem::create_symlink(put("target", "kept"), path("link"));
  check_refusal([&] { write_file(path("folder"), ""); }, {"folder", "a directory", "regular file", ErrorCode::io});
  check_refusal([&] { write_file(path("link"), ""); }, {"link", "a symbolic link", "regular file", ErrorCode::io});
  check_refusal([&] { write_file(path("no/x"), ""); }, {"no/x", "No such file", "folder exists", ErrorCode::io});
  CHECK(content_of(path("link")) == "kept");
}

}  // namespace
}  // namespace tandem::test
