_target_: mlpkit.data.weather.weather
