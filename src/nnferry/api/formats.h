#pragma once

#include <span>
#include <string>
#include <string_view>

#include "nnferry/convert/reader.h"
#include "nnferry/convert/writer.h"

namespace nnferry {

struct Format {
  std::string_view name;   ///< As `--to` and `verify` call it.
  std::string_view title;  ///< As messages do.
  const Reader* reader;    ///< Null, like the next, if it has none.
  const Writer* writer;
};

/// The first is the default target.
std::span<const Format> formats();

const Format& format_of(Target target);
/// The names of those that have a writer.
Strings target_names();

/// Like `a, b or c`.
std::string listed(const Strings& words, std::string_view conjunction);

}  // namespace nnferry
