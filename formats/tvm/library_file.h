// Reads a TVM kernel library as an ELF file, without loading it.
#pragma once

#include <elf.h>

#include <array>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "formats/tvm/streams.h"

namespace tandem::tvm {

// A kernel library, read as data: none of its code runs here. It keeps a copy of the bytes that it needs.
class LibraryFile {
 public:
  // Refuses all but a 64-bit ELF shared object, and says how to link an archive. `name` is for that command.
  LibraryFile(Bytes bytes, const std::string& name);

  static bool is_elf(std::string_view bytes) { return bytes.starts_with(ELFMAG); }

  const Embedded& embedded() const { return embedded_; }

  void require_this_processor() const;

  std::set<std::string> exported_functions() const;

  // The names in its constant data that start with `prefix`.
  std::set<std::string> names_starting(std::string_view prefix) const;

  // A copy in which each undefined symbol among `addresses` has that address. So the process need export nothing, and
  // the library cannot bind to a real TVM that is loaded too. It comes in pieces, to be written in the order of their
  // offsets, and without the embedded modules, which the code never reads.
  std::map<std::size_t, std::string> linked_to(const std::map<std::string, void*>& addresses) const;

 private:
  struct Symbol {
    std::string name;
    Elf64_Sym entry;
    std::size_t offset;  // Of the entry, in the file.

    bool is_function() const { return entry.st_shndx != SHN_UNDEF && ELF64_ST_TYPE(entry.st_info) == STT_FUNC; }
  };

  void detach_from_file();

  // The parts of `bytes` before and after the embedded modules.
  std::array<std::string_view, 2> around_blob(std::string_view bytes) const;

  Bytes contents(std::size_t section) const;
  Bytes contents(const Symbol& symbol) const;
  std::size_t section_of_type(std::uint32_t type) const;  // Past the last, if there is none.
  std::vector<Symbol> read_symbols(std::size_t section) const;

  Bytes bytes_;
  Elf64_Ehdr header_{};
  std::vector<Elf64_Shdr> sections_;
  std::vector<Symbol> symbols_;
  Embedded embedded_;
  std::string_view blob_;
};

bool is_gzip(std::string_view bytes);

// The refusal of what export_library writes to a .tar, at a path.
Error unlinked_archive(const std::string& path);

}  // namespace tandem::tvm
