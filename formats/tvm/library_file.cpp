#include "formats/tvm/library_file.h"

#include <cstdlib>
#include <cstring>

#include "base/limits.h"
#include "base/text.h"
#include "formats/files/file_kinds.h"

namespace tandem::tvm {
namespace {

#ifdef __aarch64__
constexpr int this_processor = EM_AARCH64;
#else
constexpr int this_processor = EM_X86_64;
#endif

std::string processor_name(int machine) {
  if (machine == EM_X86_64) return "x86-64";
  if (machine == EM_AARCH64) return "AArch64";
  if (machine == EM_ARM) return "32-bit Arm";
  return machine == EM_RISCV ? "RISC-V" : concat("ELF machine ", machine);
}

Error other_processor(int machine) {
  return Error({.code = ErrorCode::unsupported,
                .cause = concat("the library is for ", processor_name(machine), ", but this processor is ",
                                processor_name(this_processor)),
                .mend = "compile the model for this processor, or run it on the other"});
}

template <class Record>
Record record_at(const Bytes& bytes, std::uint64_t offset) {
  Record record;
  bytes.slice(offset, sizeof record).view.copy(reinterpret_cast<char*>(&record), sizeof record);
  return record;
}

std::string shell_word(const std::string& text) {
  std::string word = "'";
  for (const char letter : printable(text)) word += letter == '\'' ? "'\\''" : std::string(1, letter);
  return word + '\'';
}

}  // namespace

bool is_gzip(std::string_view bytes) { return bytes.starts_with("\x1f\x8b"); }

Error unlinked_archive(const std::string& path) {
  return Error({.code = ErrorCode::unsupported,
                .cause = "it is a compressed archive, as TVM writes for objects that are not yet linked",
                .mend = concat("link them into model.so, and give that: mkdir objects && tar -xf ", shell_word(path),
                               " -C objects && c++ -shared -fPIC -o model.so objects/*")});
}

LibraryFile::LibraryFile(Bytes bytes, const std::string& name) : bytes_(std::move(bytes)) {
  if (is_gzip(bytes_.view)) throw unlinked_archive(name);
  if (!is_elf(bytes_.view)) {
    refuse_other_content(bytes_.view, "a shared library");
    throw Error({.cause = "it is not a shared library for Linux", .mend = "give the .so that export_library wrote"});
  }
  header_ = record_at<Elf64_Ehdr>(bytes_, 0);
  if (header_.e_ident[EI_CLASS] != ELFCLASS64 || header_.e_ident[EI_DATA] != ELFDATA2LSB) {
    throw other_processor(header_.e_machine);
  }
  if (header_.e_type != ET_DYN) {
    throw Error({.cause = "it is an object file, not a shared library",
                 .mend = concat("link it: c++ -shared -o model.so ", shell_word(name))});
  }
  const Bytes table = bytes_.slice(header_.e_shoff, header_.e_shnum * sizeof(Elf64_Shdr));
  for (std::size_t offset = 0; offset < table.view.size(); offset += sizeof(Elf64_Shdr)) {
    sections_.push_back(record_at<Elf64_Shdr>(table, offset));
  }
  symbols_ = read_symbols(section_of_type(SHT_DYNSYM));

  for (const Symbol& symbol : symbols_) {
    if (!symbol.name.ends_with("__tvm_dev_mblob") || symbol.entry.st_shndx == SHN_UNDEF) continue;
    const Bytes blob = contents(symbol);
    blob_ = blob.view;
    embedded_ = read_embedded(blob);
    break;  // A library has one, and any number of symbols could name it.
  }
  detach_from_file();
}

// The embedded modules have been read. Their place in the copy is never touched, and so takes no memory.
void LibraryFile::detach_from_file() {
  const std::string_view file = bytes_.view;
  const std::shared_ptr<char> copy(static_cast<char*>(std::calloc(file.size(), 1)), std::free);
  if (!copy) throw std::bad_alloc();
  const auto in_copy = [&](std::string_view part) { return copy.get() + (part.data() - file.data()); };
  for (const std::string_view part : around_blob(file)) part.copy(in_copy(part), part.size());
  if (blob_.data() != nullptr) blob_ = {in_copy(blob_), blob_.size()};
  bytes_ = {{copy.get(), file.size()}, copy};
}

Bytes LibraryFile::contents(std::size_t section) const {
  if (section < sections_.size()) return bytes_.slice(sections_[section].sh_offset, sections_[section].sh_size);
  throw Error(
      {.cause = "a section of the library is missing", .mend = "export it again, and keep its section headers"});
}

Bytes LibraryFile::contents(const Symbol& symbol) const {
  const Bytes section = contents(symbol.entry.st_shndx);
  return section.slice(symbol.entry.st_value - sections_[symbol.entry.st_shndx].sh_addr, symbol.entry.st_size);
}

std::size_t LibraryFile::section_of_type(std::uint32_t type) const {
  return std::ranges::find(sections_, type, &Elf64_Shdr::sh_type) - sections_.begin();
}

std::vector<LibraryFile::Symbol> LibraryFile::read_symbols(std::size_t section) const {
  std::vector<Symbol> symbols;
  const Bytes table = contents(section);
  const std::string_view names = contents(sections_[section].sh_link).view;
  std::uint64_t name_bytes = 0;
  for (std::size_t offset = 0; offset < table.view.size(); offset += sizeof(Elf64_Sym)) {
    const auto entry = record_at<Elf64_Sym>(table, offset);
    const std::string_view name = names.substr(std::min<std::size_t>(entry.st_name, names.size()));
    symbols.push_back({std::string(name.substr(0, name.find('\0'))), entry, sections_[section].sh_offset + offset});
    limits::used_name_bytes.require(name_bytes += symbols.back().name.size());
  }
  return symbols;
}

void LibraryFile::require_this_processor() const {
  if (header_.e_machine != this_processor) throw other_processor(header_.e_machine);
}

std::set<std::string> LibraryFile::exported_functions() const {
  std::set<std::string> names;
  for (const Symbol& symbol : symbols_) {
    if (symbol.is_function()) names.insert(symbol.name);
  }
  return names;
}

std::array<std::string_view, 2> LibraryFile::around_blob(std::string_view bytes) const {
  const auto inside = [&](const char* at) { return std::clamp(at, bytes.begin(), bytes.end(), std::less()); };
  return {{{bytes.begin(), inside(blob_.begin())}, {inside(blob_.end()), bytes.end()}}};
}

std::set<std::string> LibraryFile::names_starting(std::string_view prefix) const {
  constexpr std::string_view letters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.";
  std::set<std::string> names;
  for (std::size_t index = 0; index < sections_.size(); ++index) {
    if (sections_[index].sh_type != SHT_PROGBITS || (sections_[index].sh_flags & SHF_ALLOC) == 0) continue;
    for (const std::string_view data : around_blob(contents(index).view)) {
      for (std::size_t at = data.find(prefix); at != std::string_view::npos; at = data.find(prefix, at + 1)) {
        names.emplace(data.substr(at, data.find_first_not_of(letters, at) - at));
      }
    }
  }
  return names;
}

std::map<std::size_t, std::string> LibraryFile::linked_to(const std::map<std::string, void*>& addresses) const {
  std::map<std::size_t, std::string> pieces;
  for (const std::string_view piece : around_blob(bytes_.view)) pieces[piece.begin() - bytes_.view.begin()] = piece;
  for (const Symbol& symbol : symbols_) {
    if (symbol.entry.st_shndx != SHN_UNDEF || !addresses.contains(symbol.name)) continue;
    // The dynamic linker takes a hidden, absolute symbol as it stands, and searches nowhere for it.
    Elf64_Sym entry = symbol.entry;
    entry.st_other = STV_HIDDEN;
    entry.st_shndx = SHN_ABS;
    entry.st_value = reinterpret_cast<std::uintptr_t>(addresses.at(symbol.name));
    pieces[symbol.offset].replace(0, sizeof entry, reinterpret_cast<const char*>(&entry), sizeof entry);
  }
  return pieces;
}

}  // namespace tandem::tvm
