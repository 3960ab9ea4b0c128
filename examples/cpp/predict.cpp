// Scores one record with a model that `keyrow export` wrote.
//
//   predict EXPORT NAME=VALUE...
//
// A value is text, as in a click log. Without any, it lists the model's columns.
#include <keyrow/serve/model.h>

#include <iostream>
#include <string_view>
#include <vector>

int main(int count, char** words) try {
  if (count < 2) throw std::invalid_argument("usage: predict EXPORT NAME=VALUE...");
  const keyrow::serve::Model model(words[1]);
  if (count == 2) {
    const auto version = model.current();
    for (const keyrow::serve::Column& column : version->columns()) std::cout << column.name << '\n';
    return 0;
  }

  std::vector<keyrow::serve::Field> record;
  for (const std::string_view word : std::span(words + 2, words + count)) {
    const std::size_t sign = word.find('=');
    if (sign == std::string_view::npos) throw std::invalid_argument("a field is NAME=VALUE");
    record.push_back({word.substr(0, sign), word.substr(sign + 1)});
  }
  std::cout.precision(9);
  std::cout << model.predict(record) << '\n';
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
