// MinGW's `path::string()` gives UTF-8, but a path made from a string is decoded by the C locale, which cannot be UTF-8
// with its C library. These take the place of that decoder in the static libstdc++. The linker wants all five or none.

#include <codecvt>
#include <locale>

namespace {

using Facet = std::codecvt<wchar_t, char, std::mbstate_t>;

const Facet& utf8() {
  static const std::codecvt_utf8_utf16<wchar_t> kFacet;
  return kFacet;
}

}  // namespace

std::codecvt_base::result Facet::do_in(state_type& state, const char* from, const char* end, const char*& next,
                                       wchar_t* to, wchar_t* to_end, wchar_t*& to_next) const {
  return utf8().in(state, from, end, next, to, to_end, to_next);
}

std::codecvt_base::result Facet::do_out(state_type& state, const wchar_t* from, const wchar_t* end,
                                        const wchar_t*& next, char* to, char* to_end, char*& to_next) const {
  return utf8().out(state, from, end, next, to, to_end, to_next);
}

int Facet::do_length(state_type& state, const char* from, const char* end, std::size_t most) const {
  return utf8().length(state, from, end, most);
}

int Facet::do_encoding() const noexcept { return utf8().encoding(); }
int Facet::do_max_length() const noexcept { return utf8().max_length(); }
