#pragma once

#include <elf.h>

#include <map>
#include <set>
#include <string>
#include <vector>

#include "formats/tvm/streams.h"

namespace tandem::tvm {

// A kernel library, read as data: none of its code runs here.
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
  // the library cannot bind to a real TVM that is loaded too.
  std::string linked_to(const std::map<std::string, void*>& addresses) const;

 private:
  struct Symbol {
    std::string name;
    Elf64_Sym entry;
    std::size_t offset;  // Of the entry, in the file.
  };

  Bytes contents(std::size_t section) const;
  void read_symbols(std::size_t section);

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
