#include "formats/tvm/streams.h"

#include <sys/mman.h>

#include <array>

#include "base/text.h"
#include "base/type_code.h"
#include "formats/files/file_kinds.h"
#include "formats/files/mapped_file.h"
#include "formats/files/raw_bytes.h"

namespace tandem::tvm {
namespace {

constexpr std::uint64_t params_magic = 0xF7E58D4F05049CB7;
constexpr std::uint64_t tensor_magic = 0xDD5E40F096B4A13F;

Error damaged(std::string cause) { return Error({.cause = std::move(cause), .mend = "download or save it again"}); }

// A tensor as it lies in a file.
struct Record {
  TensorType type;
  std::string_view data;
};

// Moves the tensors out of their file, side by side into one block, so that even the small ones get huge pages.
Weights gather(const std::map<std::string, Record>& records) {
  constexpr std::size_t alignment = 128;
  constexpr std::size_t huge_page = std::size_t{2} << 20;
  const auto room_for = [](const Record& it) { return (it.data.size() + alignment - 1) / alignment * alignment; };
  std::size_t total = 0;
  for (const auto& [name, record] : records) total += room_for(record);
  const auto block = std::make_shared<Tensor>(TensorType{DType::uint8, {static_cast<std::int64_t>(total)}});
  char* next = reinterpret_cast<char*>(block->data());
  const std::size_t head = -reinterpret_cast<std::uintptr_t>(next) % huge_page;
  if (total >= head + huge_page) madvise(next + head, (total - head) / huge_page * huge_page, MADV_HUGEPAGE);

  Weights weights;
  for (const auto& [name, record] : records) {
    const auto& [type, data] = record;
    data.copy(next, data.size());
    release_mapped_pages(data);
    weights[name] = located([&] { return concat("weight ", quote(name)); },
                            [&] { return tensor_from_bytes(type, {next, data.size()}, block); });
    next += room_for(record);
  }
  return weights;
}

// Nothing in these formats is padded or aligned.
class Cursor {
 public:
  explicit Cursor(Bytes bytes) : bytes_(std::move(bytes)) {}

  std::string_view take(std::uint64_t length) {
    const std::string_view part = bytes_.slice(offset_, length).view;
    offset_ += length;
    return part;
  }

  std::uint64_t number(std::size_t size = 8) { return read_little_endian(take(size)); }
  std::string text() { return std::string(take(number())); }

  // The count is not trusted with an allocation: a false one runs into the end of the bytes.
  template <class Read>
  auto list(const Read& read) {
    std::vector<decltype(read())> items;
    for (std::uint64_t left = number(); left > 0; --left) items.push_back(read());
    return items;
  }

  std::vector<std::string> texts() {
    return list([&] { return text(); });
  }

  TypeCode type_code() {
    return {static_cast<TypeCode::Kind>(number(1)), static_cast<std::uint8_t>(number(1)),
            static_cast<std::uint16_t>(number(2))};
  }

  Record tensor() {
    if (number() != tensor_magic) throw damaged("it does not start as a tensor does");
    take(16);  // A reserved word and the device.
    const std::uint64_t rank = number(4);
    TensorType type{tvm_type(type_code())};
    while (type.shape.size() < rank) type.shape.push_back(static_cast<std::int64_t>(number()));
    return {type, take(number())};
  }

  Weights tensors_for(const std::vector<std::string>& names, std::uint64_t count) {
    if (count != names.size()) throw damaged(concat("it has ", names.size(), " names for ", count, " tensors"));
    std::map<std::string, Record> records;
    for (const std::string& name : names) {
      located([&] { return concat("weight ", quote(name)); },
              [&] {
                if (!records.emplace(name, tensor()).second) throw damaged("it comes twice");
              });
    }
    return gather(records);
  }

 private:
  Bytes bytes_;
  std::uint64_t offset_ = 0;
};

Error unknown_to_tandem(std::string cause, std::string mend) {
  return Error({.code = ErrorCode::unsupported, .cause = std::move(cause), .mend = std::move(mend)});
}

GpuModule::Parameter parameter_of(TypeCode code) {
  using enum GpuModule::Parameter;
  if (code.kind == TypeCode::Kind::handle) return pointer;
  const DType dtype = tvm_type(code);
  if (size_of(dtype) == 4) return is_floating(dtype) ? float32 : int32;
  if (size_of(dtype) == 8) return is_floating(dtype) ? float64 : int64;
  throw unknown_to_tandem(concat("it takes a scalar of ", dtype), "compile it with scalars of 32 or 64 bits");
}

GpuModule::Extent extent_of(const std::string& tag) {
  constexpr std::array tags = {"blockIdx.x",
                               "blockIdx.y",
                               "blockIdx.z",
                               "threadIdx.x",
                               "threadIdx.y",
                               "threadIdx.z",
                               "tir.use_dyn_shared_memory"};
  const auto* found = std::find(tags.begin(), tags.end(), tag);
  if (found != tags.end()) return static_cast<GpuModule::Extent>(found - tags.begin());
  throw unknown_to_tandem(concat("its launch takes an unknown ", quote(tag)), "compile it with TVM 0.19 or earlier");
}

GpuModule read_cuda_module(Cursor& in) {
  if (const std::string format = in.text(); format != "ptx" && format != "cubin") {
    throw unknown_to_tandem(concat("its CUDA code is in the format ", quote(format)), "compile it to PTX or a cubin");
  }
  GpuModule module;
  module.kernels = in.list([&] {
    GpuModule::Kernel kernel{in.text()};
    in.text();
    located([&] { return concat("CUDA kernel ", quote(kernel.name)); },
            [&] {
              kernel.parameters = in.list([&] { return parameter_of(in.type_code()); });
              kernel.extents = in.list([&] { return extent_of(in.text()); });
            });
    return kernel;
  });
  module.code = in.text();
  return module;
}

void read_factory(Cursor& in, Embedded& embedded) {
  if (!embedded.graph.empty()) throw unknown_to_tandem("it holds several models", "export each to its own library");
  embedded.graph = in.text();
  const std::uint64_t count = in.number();
  embedded.weights = in.tensors_for(in.texts(), count);
  in.text();  // The model's name.
}

// It matters only if a function is to be handed constants.
void skip_constant_loader(Cursor& in) {
  in.texts();
  in.list([&] { return in.tensor(); });
  const std::vector<std::string> functions = in.texts();
  if (std::ranges::all_of(in.list([&] { return in.texts(); }), &std::vector<std::string>::empty)) return;
  throw unknown_to_tandem(concat("the library has functions from an external compiler: ", printable(join(functions))),
                          "compile the model without partitioning it for one");
}

void read_module(Cursor& in, Embedded& embedded) {
  const std::string key = in.text();
  if (key == "GraphExecutorFactory" || key == "GraphRuntimeFactory") {
    read_factory(in, embedded);
  } else if (key == "cuda") {
    embedded.gpu_modules.push_back(read_cuda_module(in));
  } else if (key == "const_loader" || key == "metadata") {
    skip_constant_loader(in);
  } else if (key == "_import_tree") {  // With one model and one library, it says nothing new.
    for (int part = 0; part < 2; ++part) in.list([&] { return in.number(); });
  } else if (key != "_lib") {
    throw unknown_to_tandem(concat("the library embeds a module of the kind ", quote(key), ", which Tandem cannot run"),
                            "compile the model for the graph executor, with the targets llvm, c or cuda alone");
  }
}

}  // namespace

Bytes Bytes::slice(std::uint64_t offset, std::uint64_t length) const {
  if (offset <= view.size() && length <= view.size() - offset) return {view.substr(offset, length), owner};
  throw damaged(concat("it is cut short: ", length, " bytes at ", offset, " are wanted, of ", view.size()));
}

Weights read_params(const Bytes& file) {
  Cursor in(file);
  if (file.view.size() < 8 || in.number() != params_magic) {
    refuse_other_content(file.view, "a TVM file of weights");
    throw Error({.cause = "it is not a TVM file of weights",
                 .mend = "give the file that save_param_dict wrote; MXNet's .params are another format"});
  }
  in.number();
  const std::vector<std::string> names = in.texts();
  return in.tensors_for(names, in.number());
}

Embedded read_embedded(const Bytes& blob) {
  Cursor in(blob.slice(8, Cursor(blob).number()));
  Embedded embedded;
  try {
    for (std::uint64_t left = in.number(); left > 0; --left) read_module(in, embedded);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::unsupported) throw;
    embedded.refusal = error;
  }
  return embedded;
}

}  // namespace tandem::tvm
