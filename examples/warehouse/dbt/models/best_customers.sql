SELECT * FROM {{ ref('spending') }} ORDER BY total DESC LIMIT 10
