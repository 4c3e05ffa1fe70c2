#include "tests/fuzz/onnx_mutations.h"

#ifdef TANDEM_WITH_ONNX

#include <onnx/defs/parser.h>
#include <onnx/onnx_pb.h>

#include <filesystem>
#include <set>

#include "formats/files/mapped_file.h"
#include "graph/operator.h"
#include "tests/fuzz/json_mutations.h"
#include "tests/fuzz/seeds.h"

namespace tandem::fuzz {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

constexpr std::size_t largest_onnx_seed = 6000;

// Every message and string within a model.
struct ProtoParts {
  std::vector<Message*> messages;
  std::vector<std::string> strings = {"", "location", "offset", "length", "ai.onnx", "com.example"};

  void gather(Message& message) {
    messages.push_back(&message);
    const auto& reflection = *message.GetReflection();
    std::vector<const FieldDescriptor*> fields;
    reflection.ListFields(message, &fields);
    for (const FieldDescriptor* field : fields) {
      const bool is_list = field->is_repeated();
      for (int i = 0; i < (is_list ? reflection.FieldSize(message, field) : 1); ++i) {
        if (field->cpp_type() == FieldDescriptor::CPPTYPE_MESSAGE) {
          gather(is_list ? *reflection.MutableRepeatedMessage(&message, field, i)
                         : *reflection.MutableMessage(&message, field));
        } else if (field->cpp_type() == FieldDescriptor::CPPTYPE_STRING) {
          strings.push_back(is_list ? reflection.GetRepeatedString(message, field, i)
                                    : reflection.GetString(message, field));
        }
      }
    }
  }
};

// A copy of any message of the field's type, so that subgraphs, tensors and nodes turn up in new places.
void add_message(Message& message, const FieldDescriptor* field, const ProtoParts& parts, Random& random) {
  std::vector<Message*> donors = parts.messages;
  std::erase_if(donors, [&](const Message* other) { return other->GetDescriptor() != field->message_type(); });
  const std::string bytes = donors.empty() ? "" : pick(donors, random)->SerializeAsString();
  const auto& reflection = *message.GetReflection();
  Message* added =
      field->is_repeated() ? reflection.AddMessage(&message, field) : reflection.MutableMessage(&message, field);
  std::ignore = added->ParseFromString(bytes);
}

// Sets a single field, or appends to a list.
void add_value(Message& message, const FieldDescriptor* field, const ProtoParts& parts, Random& random) {
  using Reflection = google::protobuf::Reflection;
  const auto put = [&]<class T>(T value, void (Reflection::*add)(Message*, const FieldDescriptor*, T) const,
                                void (Reflection::*set)(Message*, const FieldDescriptor*, T) const) {
    (message.GetReflection()->*(field->is_repeated() ? add : set))(&message, field, std::move(value));
  };
  const std::int64_t number = one_in(2, random) ? static_cast<std::int64_t>(random() % 28) : any_integer(random);
  switch (field->cpp_type()) {
    case FieldDescriptor::CPPTYPE_MESSAGE:
      return add_message(message, field, parts, random);
    case FieldDescriptor::CPPTYPE_STRING:
      return put(field->name() == "op_type" ? pick(operators(), random).name : pick(parts.strings, random),
                 &Reflection::AddString, &Reflection::SetString);
    case FieldDescriptor::CPPTYPE_INT64:
      return put(number, &Reflection::AddInt64, &Reflection::SetInt64);
    case FieldDescriptor::CPPTYPE_UINT64:
      return put(static_cast<std::uint64_t>(number), &Reflection::AddUInt64, &Reflection::SetUInt64);
    case FieldDescriptor::CPPTYPE_INT32:
      return put(static_cast<std::int32_t>(number), &Reflection::AddInt32, &Reflection::SetInt32);
    case FieldDescriptor::CPPTYPE_ENUM:
      return put(static_cast<int>(random() % 15), &Reflection::AddEnumValue, &Reflection::SetEnumValue);
    case FieldDescriptor::CPPTYPE_FLOAT:
      return put(static_cast<float>(number) / 4, &Reflection::AddFloat, &Reflection::SetFloat);
    case FieldDescriptor::CPPTYPE_DOUBLE:
      return put(static_cast<double>(number) / 4, &Reflection::AddDouble, &Reflection::SetDouble);
    default:
      return;
  }
}

void change_field(onnx::ModelProto& model, Random& random) {
  ProtoParts parts;
  parts.gather(model);
  Message& message = *pick(parts.messages, random);
  const auto& reflection = *message.GetReflection();
  std::vector<const FieldDescriptor*> present;
  reflection.ListFields(message, &present);
  const auto& type = *message.GetDescriptor();
  const FieldDescriptor* field = present.empty() || one_in(4, random)
                                     ? type.field(static_cast<int>(random() % type.field_count()))
                                     : pick(present, random);
  if (!field->is_repeated())
    return one_in(8, random) ? reflection.ClearField(&message, field) : add_value(message, field, parts, random);
  // To add, to replace or to remove an item.
  const auto kind = random() % 3;
  if (kind < 2) add_value(message, field, parts, random);
  const int size = reflection.FieldSize(message, field);
  if (size == 0) return;
  reflection.SwapElements(&message, field, static_cast<int>(random() % size), size - 1);
  if (kind > 0) reflection.RemoveLast(&message, field);
}

std::vector<std::string> models_in_folders_of(const std::string& folder) {
  const std::filesystem::directory_iterator entries(folder);
  std::vector<std::string> models;
  for (const std::filesystem::path& path : std::set<std::filesystem::path>(begin(entries), end(entries))) {
    if (std::filesystem::exists(path / "model.onnx"))
      models.push_back(std::string(MappedFile(path / "model.onnx").bytes()));
  }
  return models;
}

}  // namespace

std::vector<std::string> onnx_seeds() {
  std::vector<std::string> seeds;
  for (const std::string& text : data_files("kinds", ".txt")) {
    for (std::size_t start = 0, end = 0; end != std::string::npos; start = end + 2) {
      end = text.find("\n\n", start);
      onnx::ModelProto model;
      const std::string source = text.substr(start, text.find("\nexpected ", start) - start);
      if (!onnx::OnnxParser::Parse(model, source.c_str()).IsOK()) throw std::runtime_error("cannot parse " + source);
      seeds.push_back(model.SerializeAsString());
    }
  }
  // The first of ONNX's node tests for each operator that Tandem has.
  std::set<std::string> seen;
  for (const std::string& bytes : models_in_folders_of(TANDEM_ONNX_TESTS)) {
    onnx::ModelProto model;
    if (bytes.size() > largest_onnx_seed || !model.ParseFromString(bytes) || model.graph().node_size() != 1) continue;
    const std::string& op = model.graph().node(0).op_type();
    if (seen.contains(op) || refusal_of(parser_named("onnx"), bytes, option_sets().front())) continue;
    seen.insert(op);
    seeds.push_back(bytes);
  }
  seeds.push_back(data_files("pitfalls/conv_asymmetric_pads", ".onnx").at(0));  // Its weights are raw data.
  return seeds;
}

std::optional<std::string> mutate_onnx(std::string_view bytes, Random& random) {
  onnx::ModelProto model;
  if (!model.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()))) return std::nullopt;
  do {
    change_field(model, random);
  } while (one_in(3, random));
  return model.SerializeAsString();
}

}  // namespace tandem::fuzz

#endif
