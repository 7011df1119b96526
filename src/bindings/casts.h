#pragma once

#include <nanobind/nanobind.h>

#include <string>
#include <vector>

/// A `std::string` as Python's bytes or text, where it need not be UTF-8.
namespace nnferry::bindings {

inline nanobind::bytes bytes_of(const std::string& data) { return nanobind::bytes(data.data(), data.size()); }

inline nanobind::list messages_of(const std::vector<std::string>& messages) {
  nanobind::list list;
  for (const std::string& message : messages) list.append(bytes_of(message));
  return list;
}

/// A model's names are any bytes. This reads them as the generated code's literals do.
inline nanobind::object text_of(const std::string& name) {
  return bytes_of(name).attr("decode")("utf-8", "surrogateescape");
}

inline nanobind::list texts_of(const std::vector<std::string>& names) {
  nanobind::list texts;
  for (const std::string& name : names) texts.append(text_of(name));
  return texts;
}

}  // namespace nnferry::bindings
