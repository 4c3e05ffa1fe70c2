#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <future>

#include "base/half.h"
#include "base/text.h"
#include "formats/model_file.h"
#include "kernels/tvm/services.h"
#include "runtime/compile/loader.h"
#include "runtime/measure/explain.h"
#include "tests/support/tvm_files.h"

namespace tandem::test {
namespace {

using Catch::Matchers::ContainsSubstring;

// reverse(x) + reverse(p0) + 1, as [3,2]. Two of its functions read no input of the model.
std::string sum_graph() {
  return tvm_graph({{"x", "", {}, {{{2, 3}, 0}}},
                    {"p0", "", {}, {{{2, 3}, 1}}},
                    {"a", "reverse", {0}, {{{2, 3}, 2}}},
                    {"b", "reverse", {1}, {{{2, 3}, 3}}},
                    {"sum", "add_flat", {2, 3}, {{{2, 3}, 4}}},
                    {"one", "ones", {}, {{{2, 3}, 2}}},
                    {"more", "add_flat", {4, 5}, {{{2, 3}, 3}}},
                    {"y", "__nop", {6}, {{{3, 2}, 3}}}},
                   {7});
}

TvmWeights sum_weights() { return {{"p0", Tensor::of<float>({2, 3}, {0, 0, 0, 10, 20, 30})}}; }
Tensor sum_input() { return Tensor::of<float>({2, 3}, {1, 2, 3, 4, 5, 6}); }
Floats sum_result(float by) { return {36 * by + 1, 25 * by + 1, 14 * by + 1, 3 * by + 1, 2 * by + 1, by + 1}; }

Model load_with(const std::string& graph, const std::string& library, Options options = {.threads = 2}) {
  const Scratch scratch;
  options.params = scratch.write("model.params", tvm_params(sum_weights()));
  options.lib = library;
  return Model::load(scratch.write("graph.json", graph), options);
}

Floats result_of(const Model& model) { return floats_of(Session(model).run({{"x", sum_input()}}).at(0)); }

template <class Function>
Function* service(const std::string& name) {
  return reinterpret_cast<Function*>(tvm::services().at(name));
}

}  // namespace

TEST_CASE("a library from each of TVM's generators runs") {
  const auto [build, factor] = GENERATE(table<std::string, float>({{"llvm", 2}, {"c", 3}, {"system", 4}}));
  const Options options{.storage = GENERATE(Storage::keep, Storage::replan), .threads = GENERATE(1, 3)};
  CHECK(result_of(load_with(sum_graph(), tvm_library(build), options)) == sum_result(factor));
}

TEST_CASE("a TVM model, and a library that waits to be loaded, depend on no file") {
  const Scratch scratch;
  const std::string code = read_text(tvm_library("llvm"));
  const std::string params = tvm_params(sum_weights());
  const std::map<std::string, std::string> files{
      {"graph.json", sum_graph()},
      {"lib.so", code},
      {"model.params", params},
      {"model.so", tvm_library_with({tvm_factory(sum_graph(), sum_weights())})},
      {"model.tar", tar_of({{"mod.json", sum_graph()}, {"mod.params", params}, {"mod.so", code}})}};
  for (const auto& [name, content] : files) scratch.write(name, content);
  const Options apart{.params = scratch.path("model.params"), .lib = scratch.path("lib.so")};
  const std::vector models{Model::load(scratch.path("graph.json"), apart), Model::load(scratch.path("model.so")),
                           Model::load(scratch.path("model.tar"))};
  auto waiting = std::get<tvm::Artifacts>(read_model({.path = scratch.path("model.so")}));

  for (const auto& [name, content] : files) scratch.write(name, std::string(content.size(), '\0'));
  for (const Model& model : models) CHECK(result_of(model) == sum_result(2));
  const Graph late = load_tvm_model(std::move(waiting), "late", {}, Purpose::run);
  CHECK(floats_of(run_once(late, {}, {sum_input()}).at(0)) == sum_result(2));
}

TEST_CASE("a whole model loads from export_library's .so and from tvmc's .tar, and only under such a name") {
  const Scratch scratch;
  const std::string tar = tar_of({{"./mod.json", sum_graph()},
                                  {"mod.params", tvm_params(sum_weights())},
                                  {"mod.so", read_text(tvm_library("llvm"))}});
  const std::string single = tvm_library_with({tvm_factory(sum_graph(), sum_weights())});
  CHECK(result_of(Model::load(scratch.write("model.so", single))) == sum_result(2));
  CHECK(result_of(Model::load(scratch.write("model.tar", tar))) == sum_result(2));
  CHECK(result_of(Model::load(scratch.path("model.tar"), {.lib = tvm_library("c")})) == sum_result(3));
  for (const std::string& disguised : {single, tar}) {
    CHECK_THAT(error_from([&] { Model::load(scratch.write("model.onnx", disguised)); }).cause(),
               ContainsSubstring("name ends in .so or .tar"));
  }
}

TEST_CASE("models with the same symbols, even from one path, and several Sessions of each run at once") {
  const Scratch scratch;
  std::vector<std::future<bool>> runs;
  float factor = 2;
  for (const char* build : {"llvm", "c", "system"}) {
    const Model model = load_with(sum_graph(), scratch.write("lib.so", read_text(tvm_library(build))));
    const auto stays_right = [model, expected = sum_result(factor++)] {
      Session session(model);
      bool right = true;
      for (int run = 0; run < 50; ++run) right &= floats_of(session.run({{"x", sum_input()}})[0]) == expected;
      return right;
    };
    for (int session = 0; session < 2; ++session) runs.push_back(std::async(std::launch::async, stays_right));
  }
  for (auto& run : runs) CHECK(run.get());
}

TEST_CASE("the caller's tensors need not be aligned as the code assumes") {
  alignas(128) std::array<float, 13> memory{0, 1, 2, 3, 4, 5, 6};
  const std::vector inputs{Tensor(sum_input().type(), &memory[1])};
  std::vector outputs{Tensor({DType::float32, {3, 2}}, &memory[7])};
  Session(load_with(sum_graph(), tvm_library("llvm"), {.storage = Storage::replan})).run(inputs, outputs);
  CHECK(floats_of(outputs[0]) == sum_result(2));
}

TEST_CASE("a task that fails before a barrier ends the run with its message, and the Session goes on") {
  Session session(load_with(sum_graph(), tvm_library("llvm")));
  const Error error = error_from([&] { session.run({{"x", Tensor::of<float>({2, 3}, {1, -2, 3, 4, 5, 6})}}); });
  CHECK_THAT(error.what(), ContainsSubstring(R"(node "a" (tvm_op), function "reverse": an element is negative)"));
  CHECK(floats_of(session.run({{"x", sum_input()}})[0]) == sum_result(2));
}

TEST_CASE("code for ext_dev runs on sim, and not on the CPU") {
  const std::string graph = tvm_graph({{"x", "", {}, {{{3}, 0}}},
                                       {"up", "__copy", {0}, {{{3}, 1, 12}}},
                                       {"half", "round_to_half", {1}, {{{3}, 2, 12}}},
                                       {"there", "reverse", {2}, {{{3}, 1, 12}}},
                                       {"down", "__copy", {3}, {{{3}, 3}}},
                                       {"here", "reverse", {4}, {{{3}, 4}}}},
                                      {5});
  const Tensor x = Tensor::of<float>({3}, {2049, 2051, 0.5});
  const Model model = load_with(graph, tvm_library("llvm"), {.threads = 2, .sim = {.awkward_seed = GENERATE(1, 2)}});
  CHECK(floats_of(Session(model).run({{"x", x}})[0]) == Floats{4 * 2048, 4 * 2052, 2});
  const Model moved = load_with(graph, tvm_library("llvm"), {.remap = {Remap::parse("sim=cpu")}});
  CHECK_THAT(error_from([&] { Session(moved).run({{"x", x}}); }).cause(), ContainsSubstring("device type 12, not cpu"));
}

TEST_CASE("the sorting services keep ties in order") {
  const Scratch scratch;
  const std::string graph = tvm_graph({{"x", "", {}, {{{2, 4}, 0}}},
                                       {"counts", "", {}, {{{2}, 1, 1, "int32"}}},
                                       {"top", "top2", {0}, {{{2, 2}, 2}, {{2, 2}, 3, 1, "int32"}}},
                                       {"all", "sorts", {0, 1}, {{{2, 4}, 4}, {{2, 4}, 5}, {{2, 4}, 6, 1, "int32"}}}},
                                      {2, 3, 4, 5, 6});
  const auto outputs = Session(load_with(graph, tvm_library("c")))
                           .run({{"x", Tensor::of<float>({2, 4}, {1, 7, -3, 7, -2, -0.0F, 0, -5})},
                                 {"counts", Tensor::of<int>({2}, {2, 3})}});
  CHECK(floats_of(outputs[0]) == Floats{7, 7, 0, 0});
  CHECK(std::ranges::equal(outputs[1].values<int>(), std::array{1, 3, 1, 2}));
  CHECK(floats_of(outputs[2]) == Floats{-2, 0, -3, -5, 1, 7, 0, 7});
  CHECK(floats_of(outputs[3]) == Floats{1, 3, 0, 2, 1, 2, 0, 3});
  CHECK(std::ranges::equal(outputs[4].values<int>(), std::array{1, 0, 2, 3, 1, 2, 0, 3}));
}

#ifdef __x86_64__
TEST_CASE("the helpers for halves serve both ways of passing one") {
  CHECK(service<float(_Float16)>("__extendhfsf2")(same_bits<_Float16>(std::uint16_t{0x3e00})) == 1.5F);
  CHECK(same_bits<std::uint16_t>(service<_Float16(float)>("__truncsfhf2")(-2)) == 0xc000);
  const double just_over_a_tie = 1 + 0x1p-11 + 0x1p-40;
  CHECK(service<std::uint16_t(double)>("__truncdfhf2")(just_over_a_tie) == 0x3c01);
  CHECK(same_bits<std::uint16_t>(service<_Float16(double)>("__truncdfhf2")(just_over_a_tie)) == 0x3c01);
}
#endif

TEST_CASE("a library that could not run the graph is refused at load") {
  const std::string sound = read_text(tvm_library("llvm"));
  const auto [library, complaint] = GENERATE_REF(table<std::string, std::string>({
      {replaced(sound, "sort.topk", "cblas.mul"), "calls tvm.contrib.cblas.mul"},
      {replaced(sound, "__gnu_h2f_ieee", "unknown_helper"), "undefined symbol: unknown_helper"},
      {std::string(sound).replace(18, 1, 1, static_cast<char>(243)), "the library is for RISC-V"},
      {sound.substr(0, sound.size() / 2), "cut short"},
      {tvm_library_with({tvm_text("tensorrt")}), R"(a module of the kind "tensorrt")"},
      {"\x1f\x8b\x08", "c++ -shared -fPIC -o model.so objects/*"},
      {"MZ", "not a shared library"},
  }));
  const Scratch scratch;
  const std::string path = scratch.write("lib.so", library);
  const Error error = error_from([&] { load_with(sum_graph(), path); });
  CHECK_THAT(error.what(), ContainsSubstring("lib.so") && ContainsSubstring(complaint));
  CHECK_FALSE(error.mend().empty());
}

TEST_CASE("a node whose function is missing, or not for its device, is refused at load") {
  const auto complaint = [](const std::string& graph, const std::string& library, const Options& options = {}) {
    return std::string(error_from([&] { load_with(graph, library, options); }).what());
  };
  CHECK_THAT(complaint(sum_graph(), ""), ContainsSubstring(R"(node "a")") && ContainsSubstring("--lib"));
  // The C library has the second.
  for (const std::string name : {"absent", "malloc"}) {
    CHECK_THAT(complaint(replaced(sum_graph(), "ones", name), tvm_library("llvm")),
               ContainsSubstring(R"(node "one": the library has no function )" + quote(name)));
  }
  const Scratch scratch;
  const std::string for_gpu = scratch.write("lib.so", tvm_library_with({tvm_cuda_module("")}));
  const std::string graph = tvm_graph({{"x", "", {}, {{{4}, 0, 2}}}, {"y", "times_six", {0}, {{{4}, 1, 2}}}}, {1});
  CHECK_THAT(complaint(graph, for_gpu, {.remap = {Remap::parse("cuda=sim")}}),
             ContainsSubstring(R"(node "y" (tvm_op): the library has only CUDA code)"));
  CHECK_THAT(complaint(graph, for_gpu, {.remap = {Remap::parse("cuda=cuda:99")}}),
             ContainsSubstring(R"(node "y" (tvm_op), pinned in the file, cuda:99)"));
}

TEST_CASE("a service or a module that Tandem lacks is refused by name") {
  const auto refusal = [](const std::string& function, const std::string& library) -> std::string {
    const std::string graph = tvm_graph(
        {{"x", "", {}, {{{4}, 0}}}, {"a", "reverse", {0}, {{{4}, 1}}}, {"b", function, {1}, {{{4}, 2}}}}, {2});
    return error_from([&] { load_with(graph, Scratch().write("lib.so", library)); }).what();
  };
  CHECK_THAT(refusal("tensorrt_0", tvm_library_with({tvm_text("tensorrt")})), ContainsSubstring(R"(lib.so, node "b")"));
  CHECK_THAT(refusal("times_six", tvm_library_with({tvm_text("opencl")})), ContainsSubstring("opencl"));
  CHECK_THAT(refusal("top2", replaced(read_text(tvm_library("llvm")), "sort.topk", "cblas.mul")),
             ContainsSubstring("tvm.contrib.cblas.mul"));
}

TEST_CASE("a model with an unknown module can still be planned, with a note") {
  const Scratch scratch;
  const std::string path =
      scratch.write("model.so", tvm_library_with({tvm_factory(sum_graph(), sum_weights()), tvm_text("tensorrt")}));
  const Compiler compiler(load_model(path, {}, Purpose::plan), {});
  CHECK(explain(compiler).nodes.size() == 6);
  CHECK_THAT(compiler.placement().notes.at(0), ContainsSubstring("cannot run") && ContainsSubstring("tensorrt"));
  CHECK_THAT(error_from([&] { Model::load(path); }).cause(), ContainsSubstring("tensorrt"));
  CHECK_THAT(
      error_from([&] { Model::load(scratch.write("vm.so", tvm_library_with({tvm_text("VMExecutable")}))); }).cause(),
      ContainsSubstring("VMExecutable"));
}

TEST_CASE("a weight that is linked into the library needs no file") {
  const std::string graph =
      tvm_graph({{"x", "", {}, {{{3}, 0}}}, {"p0", "", {}, {{{3}, 70}}}, {"y", "add_flat", {0, 1}, {{{3}, 1}}}}, {2});
  const Model model = Model::load(Scratch().write("graph.json", graph), {.lib = tvm_library("llvm")});
  CHECK(floats_of(Session(model).run({{"x", Tensor::of<float>({3}, {10, 20, 30})}})[0]) == Floats{11, 22, 34});
}

TEST_CASE("an archive that cannot run says what to do with it") {
  const auto [member, mend] = GENERATE(table<std::string, std::string>({{"mod.tar", "tar -xf 'mod.tar' -C objects"},
                                                                        {"lib0.o", "c++ -shared"},
                                                                        {"lib.so", "graph executor"},
                                                                        {"model.json", "tvmc compile"},
                                                                        {"metadata.json", "codegen/host"}}));
  const std::string tar = tar_of({{member, "content"}});
  CHECK_THAT(error_from([&] { Model::load(Scratch().write("model.tar", tar)); }).mend(), ContainsSubstring(mend));
}

TEST_CASE("a model for another processor can still be planned") {
  const Scratch scratch;
  const std::string path = scratch.write(
      "model.so",
      tvm_library_with({tvm_factory(sum_graph(), sum_weights())}).replace(18, 1, 1, static_cast<char>(243)));
  CHECK(explain(Compiler(load_model(path, {}, Purpose::plan), {})).nodes.size() == 6);
  CHECK_THAT(error_from([&] { Model::load(path); }).cause(), ContainsSubstring("RISC-V"));
}

}  // namespace tandem::test
