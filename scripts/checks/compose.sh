with_tool docker-compose docker-compose config --quiet
