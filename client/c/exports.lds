{
  global: tilesmith_*;
  local: *;
};
