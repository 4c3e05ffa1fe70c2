// Puts the packer that plans models to a file of buffers: see docs/performance.md.

#include "planner/memory/packing/pack.h"

#include "planner/schedule/tasks.h"

#include <algorithm>
#include <charconv>
#include <fstream>
#include <iostream>
#include <optional>
#include <set>

#include "base/text.h"

namespace tandem {
namespace {

constexpr std::int64_t effort = 1'200'000'000;
constexpr std::string_view header = "id,lower,upper,size";

struct Row {
  std::string id;
  std::int64_t lower = 0;
  std::int64_t upper = 0;
  std::size_t size = 0;
};

template <class Number>
Number parse_number(std::string_view what, std::string_view text) {
  Number number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error == std::errc() && end == text.data() + text.size()) return number;
  throw Error({.cause = concat(what, " is ", quote(text)),
               .mend = concat("give a whole number of 64 bits", std::is_signed_v<Number> ? "" : " with no sign")});
}

// Without the blanks or the quotes around them.
std::vector<std::string> fields_of(std::string_view line) {
  constexpr std::string_view padding = " \t\r\"";
  std::vector<std::string> fields;
  for (std::size_t begin = 0; begin <= line.size();) {
    std::string_view field = line.substr(begin, line.find(',', begin) - begin);
    begin += field.size() + 1;
    field.remove_prefix(std::min(field.size(), field.find_first_not_of(padding)));
    fields.emplace_back(field.substr(0, field.find_last_not_of(padding) + 1));
  }
  return fields;
}

Row parse_row(const std::vector<std::string>& fields) {
  if (fields.size() != 4) {
    throw Error({.cause = concat("it has ", fields.size(), " fields, not 4"), .mend = concat("give ", header)});
  }
  Row row{fields[0], parse_number<std::int64_t>("lower", fields[1]), parse_number<std::int64_t>("upper", fields[2]),
          parse_number<std::size_t>("size", fields[3])};
  if (row.upper <= row.lower) {
    throw Error({.cause = concat("upper is ", row.upper, ", which is not above lower, ", row.lower),
                 .mend = "let upper be the first time at which the buffer is no longer needed"});
  }
  return row;
}

std::vector<Row> read_rows(const std::string& path) {
  std::ifstream file(path);
  std::string line;
  if (!std::getline(file, line) && !file.eof()) {
    throw Error({.code = ErrorCode::io, .cause = "it cannot be read", .mend = "give the path of a CSV file"});
  }
  constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";
  if (line.starts_with(byte_order_mark)) line.erase(0, byte_order_mark.size());
  if (join(fields_of(line), ",") != header) {
    throw Error({.where = "line 1", .cause = "it is not the header", .mend = concat("begin the file with ", header)});
  }
  std::vector<Row> rows;
  std::set<std::string> ids;
  std::size_t room = most_total_bytes;
  const auto add = [&](const Row& row) {
    if (!ids.insert(row.id).second) {
      throw Error({.cause = concat("the id ", quote(row.id), " is taken"), .mend = "give each buffer its own id"});
    }
    if (row.size > room) throw Error({.cause = "the sizes add up to more than 2^60", .mend = "use a larger unit"});
    room -= row.size;
    rows.push_back(row);
  };
  for (int number = 2; std::getline(file, line); ++number) {
    const std::vector<std::string> fields = fields_of(line);
    if (fields.size() == 1 && fields.front().empty()) continue;
    located([&] { return concat("line ", number); }, [&] { add(parse_row(fields)); });
  }
  return rows;
}

// One queue, with a step for each time at which a buffer starts.
std::vector<Block> blocks_of(const std::vector<Row>& rows) {
  std::vector<std::int64_t> times(rows.size());
  std::ranges::transform(rows, times.begin(), &Row::lower);
  std::ranges::sort(times);
  const auto step = [&](std::int64_t time) {
    return static_cast<int>(std::ranges::lower_bound(times, time) - times.begin());
  };
  std::vector<Block> blocks(rows.size());
  std::ranges::transform(rows, blocks.begin(), [&](const Row& row) {
    return Block{row.size, {step(row.lower)}, {step(row.upper)}, step(row.lower), step(row.upper) - 1};
  });
  return blocks;
}

void pack_file(const std::string& path, std::optional<std::size_t> capacity) {
  const std::vector<Row> rows = read_rows(path);
  const Packing packing = pack(blocks_of(rows), effort);
  if (capacity && packing.bytes > *capacity) {
    throw Error({.code = ErrorCode::out_of_memory,
                 .cause = concat("no packing in ", *capacity, " bytes was found; the peak of live bytes is ",
                                 packing.lower_bound_bytes),
                 .mend = concat("give a capacity of ", packing.bytes, " or more")});
  }
  for (std::size_t row = 0; row < rows.size(); ++row) std::cout << rows[row].id << ',' << packing.offsets[row] << '\n';
  if (!std::cout.flush()) throw Error({.code = ErrorCode::io, .cause = "the offsets cannot be written"});
}

}  // namespace
}  // namespace tandem

int main(int count, char** words) {
  using namespace tandem;
  if (count < 2 || count > 3 || words[1][0] == '-') {
    std::cerr << "usage: bench_pack FILE [CAPACITY]\nFILE has the columns " << header << ". Prints id,offset lines.\n";
    return 2;
  }
  int status = 2;
  try {
    std::optional<std::size_t> capacity;
    if (count == 3) capacity = parse_number<std::size_t>("the capacity", words[2]);
    status = 1;
    located([&] { return printable(words[1]); }, [&] { pack_file(words[1], capacity); });
    return 0;
  } catch (const std::exception& error) {
    std::cerr << "bench_pack: " << error.what() << '\n';
    return status;
  }
}
